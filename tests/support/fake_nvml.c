/* Stands in for the driver's library under the real Python bindings: two GPUs, of which the second is in use while
 * the file `on-gpu` holds a process id. */
#include <stdio.h>
#include <string.h>

typedef struct { unsigned long long total, free, used; } Memory;

static unsigned user(long gpu) {
    unsigned pid = 0;
    FILE *file = gpu == 2 ? fopen("on-gpu", "r") : NULL;
    if (file && fscanf(file, "%u", &pid) != 1) pid = 0;
    if (file) fclose(file);
    return pid;
}

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetName(long gpu, char *name, unsigned size) { strcpy(name, "Test GPU"); return 0; }
int nvmlSystemGetDriverVersion(char *version, unsigned size) { strcpy(version, "595.10"); return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13020; return 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned *milliwatts) { *milliwatts = user(gpu) ? 400000 : 70000; return 0; }
int nvmlDeviceGetCurrentClocksEventReasons(long gpu, unsigned long long *bits) { *bits = user(gpu) ? 0x20 : 0x1; return 0; }
int nvmlDeviceGetMemoryInfo(long gpu, Memory *memory) { memory->used = user(gpu) ? 60ULL << 30 : 0; return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned *count, unsigned *first_pid) {
    if (!user(gpu)) return *count = 0;
    *count = 1;
    if (!first_pid) return 7; /* "insufficient size" */
    *first_pid = user(gpu);
    return 0;
}
