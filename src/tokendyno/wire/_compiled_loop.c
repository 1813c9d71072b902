/* The inner loop of streams.py, compiled: wait in epoll, read with the kernel's stamp, match the template, and keep.
 *
 * A Reader holds each stream's template and newest events side by side. Reaching them through the reply's Python
 * objects took a dozen cache misses an event, which cost half as much as the system call. It gives the events back to
 * the reply, as Reply.feed would have added them, before Python sees any more of that stream.
 * _compiled_loop.pyi describes its methods. 64-bit Linux only.
 */
#define Py_LIMITED_API 0x030B0000 /* one build serves Python 3.11 and later */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>

_Static_assert(sizeof(struct timespec) == 16, "clock.py reads a stamp as two 64-bit numbers");

enum { READ_SIZE = 65536, MOST_READY = 1023, LONGEST_CHUNK = 2048, MILLISECOND = 1000000, SECOND = 1000000000 };
enum { CACHE_LINE = 64, FIRST_ROOM = 64, RECENT_BITS = 12 };
enum { FAILED = -1, NO = 0, YES = 1 }; /* FAILED means that a Python exception is set */

static PyObject *TEMPLATE, *ANSWER, *REASONING, *STAMPS, *RECEIVED; /* the names of Reply's attributes */
static PyObject *NO_TEXT;

typedef struct {
    struct timespec stamp;
    PyObject *text;
} Event;

typedef struct {
    PyObject *reply; /* NULL unless the stream is held */
    PyObject *read_text;
    char *frame; /* the template's head, and then its tail */
    Event *events;
    Py_ssize_t count, room, received;
    short head_size, tail_size;
    int is_reasoning;
} Stream;

typedef struct {
    uint64_t key[2]; /* at most 15 bytes as they came, and their number in the last byte */
    PyObject *text;
} RecentText;

typedef struct {
    PyObject_HEAD
    PyObject *reading, *known_texts, *bytes_by_delay;
    long long step_ns, poll_ns;
    int epoll_fd, first_tokens_fd, worth_a_wake, a_slice, bucket_bits;
    Stream *streams; /* by socket */
    int room;
    RecentText recent[1 << RECENT_BITS]; /* saves most look-ups in known_texts */
} Reader;

/* The reads that follow one poll. */
typedef struct {
    Reader *reader;
    PyObject *missed, *unread; /* what Python must see to */
    long long size, first_ns;
} Turn;

static long long to_ns(struct timespec time) { return time.tv_sec * (long long)SECOND + time.tv_nsec; }

static long long now_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return to_ns(time);
}

static long long larger(long long a, long long b) { return a > b ? a : b; }

/* Takes over the reference to `item`, which is NULL if making it failed. */
static int append_new(PyObject *list, PyObject *item) {
    int result = item && PyList_Append(list, item) == 0 ? YES : FAILED;
    Py_XDECREF(item);
    return result;
}

/* `before` plus `more`, where a `before` of NULL counts as zero. */
static PyObject *sum(PyObject *before, long long more) {
    long long count = before ? PyLong_AsLongLong(before) : 0;
    return PyErr_Occurred() ? NULL : PyLong_FromLongLong(count + more);
}

/* ---- Holding a stream, and giving its events back ---- */

static void drop_events_from(Stream *stream, Py_ssize_t first) {
    while (stream->count > first) Py_DECREF(stream->events[--stream->count].text);
}

static void clear_stream(Stream *stream) {
    drop_events_from(stream, 0);
    Stream old = *stream;
    *stream = (Stream){0};
    free(old.frame);
    free(old.events);
    Py_XDECREF(old.read_text);
    Py_XDECREF(old.reply);
}

/* The place of this socket in the table, which grows to include it. */
static Stream *stream_of(Reader *reader, int fd) {
    if (fd < 0) return (Stream *)PyErr_Format(PyExc_ValueError, "%d is no socket", fd);
    if (fd >= reader->room) {
        int room = fd + fd / 2 + FIRST_ROOM;
        Stream *streams = realloc(reader->streams, room * sizeof *streams);
        if (!streams) return (Stream *)PyErr_NoMemory();
        memset(streams + reader->room, 0, (room - reader->room) * sizeof *streams);
        reader->streams = streams;
        reader->room = room;
    }
    return &reader->streams[fd];
}

static int copy_template(Stream *stream, PyObject *reply, PyObject *template) {
    const char *head, *tail;
    Py_ssize_t head_size, tail_size, frame_size;
    PyObject *read_text;
    int is_reasoning;
    if (!PyArg_ParseTuple(template, "y#y#npO", &head, &head_size, &tail, &tail_size, &frame_size, &is_reasoning, &read_text))
        return FAILED;
    if (head_size + tail_size > LONGEST_CHUNK) return NO; /* no chunk can fit it */
    char *frame = malloc(head_size + tail_size);
    if (!frame) return PyErr_NoMemory(), FAILED;
    memcpy(frame, head, head_size);
    memcpy(frame + head_size, tail, tail_size);
    *stream = (Stream){.reply = Py_NewRef(reply), .read_text = Py_NewRef(read_text), .frame = frame,
                       .head_size = head_size, .tail_size = tail_size, .is_reasoning = is_reasoning};
    return YES;
}

/* Holds the stream of this socket, if that belongs to a reply that has a template. */
static int hold(Reader *reader, Stream *stream, int fd) {
    PyObject *key = PyLong_FromLong(fd);
    if (!key) return FAILED;
    PyObject *connection_and_reply = PyDict_GetItem(reader->reading, key);
    Py_DECREF(key);
    if (!connection_and_reply) return NO;
    PyObject *reply = PyTuple_GetItem(connection_and_reply, 1);
    PyObject *template = reply ? PyObject_GetAttr(reply, TEMPLATE) : NULL;
    if (!template) return FAILED;
    int result = template == Py_None ? NO : copy_template(stream, reply, template);
    Py_DECREF(template);
    return result;
}

/* Appends each event's text to one of the reply's lists, or `instead` as often if that is not NULL. */
static int add_texts(Stream *stream, PyObject *name, PyObject *instead) {
    PyObject *list = PyObject_GetAttr(stream->reply, name);
    int result = list ? YES : FAILED;
    for (Py_ssize_t index = 0; result == YES && index < stream->count; index++)
        result = PyList_Append(list, instead ? instead : stream->events[index].text) == 0 ? YES : FAILED;
    Py_XDECREF(list);
    return result;
}

static int add_stamps(Stream *stream) {
    PyObject *stamps = PyObject_GetAttr(stream->reply, STAMPS);
    if (!stamps) return FAILED;
    int result = FAILED;
    Py_ssize_t size = sizeof(struct timespec);
    if (!PyByteArray_Check(stamps)) {
        PyErr_SetString(PyExc_TypeError, "stamps must be a bytearray");
    } else if (PyByteArray_Resize(stamps, PyByteArray_Size(stamps) + stream->count * size) == 0) {
        char *first = PyByteArray_AsString(stamps) + PyByteArray_Size(stamps) - stream->count * size;
        for (Py_ssize_t index = 0; index < stream->count; index++) memcpy(first + index * size, &stream->events[index].stamp, size);
        result = YES;
    }
    Py_DECREF(stamps);
    return result;
}

static int add_received(Stream *stream) {
    PyObject *before = PyObject_GetAttr(stream->reply, RECEIVED);
    PyObject *after = before ? sum(before, stream->received) : NULL;
    int result = after && PyObject_SetAttr(stream->reply, RECEIVED, after) == 0 ? YES : FAILED;
    Py_XDECREF(before);
    Py_XDECREF(after);
    return result;
}

/* Brings the reply up to date, and no longer holds its stream. */
static int release(Stream *stream) {
    if (!stream->reply) return YES;
    int result = stream->is_reasoning ? add_texts(stream, REASONING, NULL) : YES;
    if (result == YES) result = add_texts(stream, ANSWER, stream->is_reasoning ? NO_TEXT : NULL);
    if (result == YES) result = add_stamps(stream);
    if (result == YES) result = add_received(stream);
    clear_stream(stream);
    return result;
}

/* ---- Matching, as in template.py ---- */

/* The size in the line that opens an HTTP chunk, and `at` moves past that line. Zero for any unusual spelling. */
static Py_ssize_t chunk_size(const char **at, const char *end) {
    const char *next = *at;
    Py_ssize_t size = 0;
    for (; next < end && *next != '\r'; next++) {
        if (*next >= '0' && *next <= '9') size = 16 * size + (*next - '0');
        else if (*next >= 'a' && *next <= 'f') size = 16 * size + (*next - 'a' + 10);
        else return 0;
        if (size == 0 || size >= LONGEST_CHUNK) return 0;
    }
    if (end - next < 2 || next[1] != '\n') return 0;
    *at = next + 2;
    return size;
}

static int make_room_for_an_event(Stream *stream) {
    if (stream->count < stream->room) return YES;
    Py_ssize_t room = larger(FIRST_ROOM, 2 * stream->room);
    Event *events = realloc(stream->events, room * sizeof *events);
    if (!events) return PyErr_NoMemory(), FAILED;
    stream->events = events;
    stream->room = room;
    return YES;
}

/* The text of the part of an event that varies, or None. Python decodes one that it has not seen before. */
static PyObject *text_of(Reader *reader, Stream *stream, const char *varying, Py_ssize_t size) {
    uint64_t key[2] = {0};
    RecentText *recent = NULL;
    if (size < (Py_ssize_t)sizeof key) {
        memcpy(key, varying, size);
        ((char *)key)[sizeof key - 1] = size;
        recent = &reader->recent[(key[0] + 31 * key[1]) * 0x9E3779B97F4A7C15 >> (64 - RECENT_BITS)]; /* Fibonacci hashing */
        if (recent->key[0] == key[0] && recent->key[1] == key[1]) return Py_NewRef(recent->text);
    }
    PyObject *raw = PyBytes_FromStringAndSize(varying, size);
    if (!raw) return NULL;
    PyObject *text = Py_XNewRef(PyDict_GetItem(reader->known_texts, raw));
    if (text && recent) {
        Py_XDECREF(recent->text);
        *recent = (RecentText){{key[0], key[1]}, Py_NewRef(text)};
    }
    if (!text) text = PyObject_CallFunctionObjArgs(stream->read_text, raw, NULL);
    Py_DECREF(raw);
    return text;
}

static int keep_event(Reader *reader, Stream *stream, const char *varying, Py_ssize_t size, struct timespec stamp) {
    PyObject *text = make_room_for_an_event(stream) == YES ? text_of(reader, stream, varying, size) : NULL;
    if (!text) return FAILED;
    if (!PyUnicode_CheckExact(text) || PyUnicode_GetLength(text) == 0) {
        Py_DECREF(text);
        return NO;
    }
    stream->events[stream->count++] = (Event){stamp, text};
    return YES;
}

/* Keeps the events of a read if it is nothing but whole chunks that fit the template, and otherwise none of them. */
static int keep_read(Reader *reader, Stream *stream, const char *data, Py_ssize_t data_size, struct timespec stamp) {
    const char *at = data, *end = data + data_size;
    Py_ssize_t count_before = stream->count;
    int result = NO;
    while (at < end) {
        Py_ssize_t size = chunk_size(&at, end) + 2; /* the template's tail includes the line end after the chunk */
        Py_ssize_t varying_size = size - stream->head_size - stream->tail_size;
        int fits = size > 2 && size <= end - at && varying_size > 0 && memcmp(at, stream->frame, stream->head_size) == 0 &&
                   memcmp(at + size - stream->tail_size, stream->frame + stream->head_size, stream->tail_size) == 0;
        result = fits ? keep_event(reader, stream, at + stream->head_size, varying_size, stamp) : NO;
        if (result != YES) break;
        at += size;
    }
    if (result == YES) stream->received += data_size;
    else drop_events_from(stream, count_before);
    return result;
}

/* ---- Reading, as in Connection.receive and Streams._read ---- */

/* The number of bytes: -1 if none has arrived, and zero at the end of the connection. */
static Py_ssize_t receive(int fd, char *buffer, struct timespec *stamp) {
    union { char bytes[CMSG_SPACE(sizeof *stamp)]; struct cmsghdr aligned; } control;
    struct iovec space = {buffer, READ_SIZE};
    struct msghdr message = {.msg_iov = &space, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    Py_ssize_t size = recvmsg(fd, &message, MSG_DONTWAIT);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return -1;
    struct cmsghdr *header = size < 0 ? NULL : CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_TIMESTAMPNS)
        memcpy(stamp, CMSG_DATA(header), sizeof *stamp);
    else
        clock_gettime(CLOCK_REALTIME, stamp);
    return larger(size, 0);
}

static int read_stream(Turn *turn, Stream *stream, int fd) {
    char buffer[READ_SIZE];
    struct timespec stamp;
    /* The processor fetches what the match will need while the kernel reads. */
    for (int offset = 0; offset < stream->head_size + stream->tail_size + CACHE_LINE; offset += CACHE_LINE)
        __builtin_prefetch((void *)((uintptr_t)stream->frame + offset));
    if (stream->events) __builtin_prefetch(stream->events + stream->count, 1);
    Py_ssize_t size = receive(fd, buffer, &stamp);
    if (size < 0) return YES;
    if (size && !turn->size) turn->first_ns = to_ns(stamp);
    turn->size += size;
    int result = keep_read(turn->reader, stream, buffer, size, stamp);
    if (result != NO) return result;
    if (release(stream) == FAILED) return FAILED;
    return append_new(turn->missed, Py_BuildValue("iy#y#", fd, buffer, size, &stamp, (Py_ssize_t)sizeof stamp));
}

/* Reads the socket if it belongs to a reply that has a template, and has nothing to send. */
static int serve(Turn *turn, int fd, unsigned mask) {
    Stream *stream = stream_of(turn->reader, fd);
    if (!stream) return FAILED;
    int is_held = stream->reply ? YES : hold(turn->reader, stream, fd);
    if (is_held == FAILED) return FAILED;
    if (is_held && !(mask & EPOLLOUT)) return read_stream(turn, stream, fd);
    return release(stream) == YES ? append_new(turn->unread, Py_BuildValue("iI", fd, mask)) : FAILED;
}

static int begin(Turn *turn) {
    turn->missed = PyList_New(0);
    turn->unread = turn->missed ? PyList_New(0) : NULL;
    return turn->unread ? YES : FAILED;
}

static PyObject *finish(Turn *turn, int result) {
    PyObject *reads = result == FAILED ? NULL : Py_BuildValue("LLOO", turn->size, turn->first_ns, turn->missed, turn->unread);
    Py_XDECREF(turn->missed);
    Py_XDECREF(turn->unread);
    return reads;
}

static PyObject *read_ready(PyObject *self, PyObject *ready) {
    if (!PyList_Check(ready)) return PyErr_Format(PyExc_TypeError, "ready must be a list");
    Turn turn = {.reader = (Reader *)self};
    int result = begin(&turn);
    for (Py_ssize_t index = 0; result != FAILED && index < PyList_Size(ready); index++) {
        int fd;
        unsigned mask;
        result = PyArg_ParseTuple(PyList_GetItem(ready, index), "iI", &fd, &mask) ? serve(&turn, fd, mask) : FAILED;
    }
    return finish(&turn, result);
}

/* ---- Waiting, as in Streams._turn and Streams._between_reads ---- */

/* Sleeps, and then polls. Other threads run meanwhile. Returns the number of ready sockets, or FAILED. */
static int wait_for(int epoll_fd, struct epoll_event *ready, long long nap_ns, int timeout_ms) {
    int count, error;
    Py_BEGIN_ALLOW_THREADS
    if (nap_ns) nanosleep(&(struct timespec){nap_ns / SECOND, nap_ns % SECOND}, NULL);
    count = epoll_wait(epoll_fd, ready, MOST_READY, timeout_ms);
    /* After a signal, such as SIGSTOP, a poll returns nothing without looking. */
    if (count < 0 && errno == EINTR) count = epoll_wait(epoll_fd, ready, MOST_READY, 0);
    error = errno;
    Py_END_ALLOW_THREADS
    if (count < 0) {
        errno = error;
        PyErr_SetFromErrno(PyExc_OSError);
    }
    return count < 0 || PyErr_CheckSignals() < 0 ? FAILED : count;
}

static int count_bytes(PyObject *bytes_by_delay, long long bucket, long long size) {
    PyObject *key = PyLong_FromLongLong(bucket);
    PyObject *total = key ? sum(PyDict_GetItem(bytes_by_delay, key), size) : NULL;
    int result = total && PyDict_SetItem(bytes_by_delay, key, total) == 0 ? YES : FAILED;
    Py_XDECREF(key);
    Py_XDECREF(total);
    return result;
}

static int needs_python(Turn *turn) { return PyList_Size(turn->missed) || PyList_Size(turn->unread); }

/* Between the slices of a long turn, as in Streams._read_crowd. */
static int has_something_urgent(Turn *turn, long long timer_ns) {
    struct epoll_event first_token;
    return needs_python(turn) || timer_ns <= now_ns(CLOCK_MONOTONIC) || epoll_wait(turn->reader->first_tokens_fd, &first_token, 1, 0) != 0;
}

/* Returns how many of the sockets it has served, or FAILED. */
static int serve_polled(Turn *turn, struct epoll_event *ready, int count, long long timer_ns) {
    Reader *reader = turn->reader;
    for (int index = 0; index < count; index++)
        if (ready[index].data.fd < reader->room) __builtin_prefetch(&reader->streams[ready[index].data.fd]);
    for (int index = 0; index < count; index++) {
        if (count > reader->a_slice && index % reader->a_slice == 0 && has_something_urgent(turn, timer_ns)) return index;
        if (serve(turn, ready[index].data.fd, ready[index].events) == FAILED) return FAILED;
    }
    return count;
}

static PyObject *list_of(struct epoll_event *ready, int count) {
    PyObject *list = PyList_New(0);
    for (int index = 0; list && index < count; index++)
        if (append_new(list, Py_BuildValue("iI", ready[index].data.fd, ready[index].events)) == FAILED) Py_CLEAR(list);
    return list;
}

static PyObject *run_turns(PyObject *self, PyObject *arguments) {
    Reader *reader = (Reader *)self;
    long long looked_ns, until_ns, timer_ns, wall_offset_ns, nap_ns;
    if (!PyArg_ParseTuple(arguments, "LLLLL", &looked_ns, &until_ns, &timer_ns, &wall_offset_ns, &nap_ns)) return NULL;

    struct epoll_event ready[MOST_READY];
    Turn turn = {.reader = reader};
    long long earlier_reads = 0, began_ns = 0, woke_ns = 0, wall_ns = 0, next_nap_ns = 0;
    int count = 0, served = 0, result = begin(&turn);
    while (result != FAILED) {
        began_ns = now_ns(CLOCK_MONOTONIC);
        long long left_ns = larger(0, timer_ns - began_ns);
        count = wait_for(reader->epoll_fd, ready, next_nap_ns, (left_ns < reader->poll_ns ? left_ns : reader->poll_ns) / MILLISECOND);
        if (count == FAILED) return finish(&turn, FAILED);
        woke_ns = now_ns(CLOCK_MONOTONIC);
        wall_ns = now_ns(CLOCK_REALTIME);

        int clock_has_stepped = llabs(wall_ns - woke_ns - wall_offset_ns) >= reader->step_ns;
        served = clock_has_stepped ? 0 : serve_polled(&turn, ready, count, timer_ns);
        if (served == FAILED) return finish(&turn, FAILED);
        if (clock_has_stepped || served < count || needs_python(&turn)) break;
        long long served_ns = now_ns(CLOCK_MONOTONIC);
        if (woke_ns >= until_ns || timer_ns - served_ns <= MILLISECOND) break;

        /* As in Streams._count_delay. */
        long long away_ns = woke_ns - looked_ns - reader->poll_ns;
        long long delay_ns = larger(wall_ns - turn.first_ns, larger(away_ns, served_ns - woke_ns));
        if (turn.size && delay_ns > reader->poll_ns) break; /* Python counts the late reads */
        if (turn.size) result = count_bytes(reader->bytes_by_delay, delay_ns >> reader->bucket_bits, turn.size);
        turn.size = 0;
        looked_ns = woke_ns < began_ns + reader->poll_ns ? woke_ns : began_ns + reader->poll_ns;
        earlier_reads += count;
        next_nap_ns = count < reader->worth_a_wake ? nap_ns : 0;
    }
    PyObject *reads = finish(&turn, result);
    if (!reads) return NULL;
    return Py_BuildValue("LLLLLiNN", earlier_reads, looked_ns, began_ns, woke_ns, wall_ns, count, reads,
                         list_of(ready + served, count - served));
}

/* ---- The type ---- */

static PyObject *release_socket(PyObject *self, PyObject *number) {
    int fd;
    Stream *stream = PyArg_Parse(number, "i", &fd) ? stream_of((Reader *)self, fd) : NULL;
    return stream && release(stream) == YES ? Py_NewRef(Py_None) : NULL;
}

static PyObject *new_reader(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"epoll_fd", "first_tokens_fd", "reading", "known_texts", "bytes_by_delay", "step_ns", "poll_ns",
                            "worth_a_wake", "a_slice", "bucket_bits", NULL};
    PyObject *reading, *known_texts, *bytes_by_delay;
    Reader *reader = (Reader *)PyType_GenericAlloc(type, 0);
    if (!reader) return NULL;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "iiO!O!O!LLiii", names, &reader->epoll_fd, &reader->first_tokens_fd,
                                     &PyDict_Type, &reading, &PyDict_Type, &known_texts, &PyDict_Type, &bytes_by_delay,
                                     &reader->step_ns, &reader->poll_ns, &reader->worth_a_wake, &reader->a_slice,
                                     &reader->bucket_bits)) {
        Py_DECREF(reader);
        return NULL;
    }
    reader->reading = Py_NewRef(reading);
    reader->known_texts = Py_NewRef(known_texts);
    reader->bytes_by_delay = Py_NewRef(bytes_by_delay);
    return (PyObject *)reader;
}

static void free_reader(PyObject *self) {
    Reader *reader = (Reader *)self;
    PyObject *type = (PyObject *)Py_TYPE(self);
    for (int fd = 0; fd < reader->room; fd++) clear_stream(&reader->streams[fd]);
    free(reader->streams);
    for (int index = 0; index < 1 << RECENT_BITS; index++) Py_XDECREF(reader->recent[index].text);
    Py_XDECREF(reader->reading);
    Py_XDECREF(reader->known_texts);
    Py_XDECREF(reader->bytes_by_delay);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"read_ready", read_ready, METH_O, NULL},
    {"run_turns", run_turns, METH_VARARGS, NULL},
    {"release", release_socket, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
static PyType_Slot slots[] = {{Py_tp_new, new_reader}, {Py_tp_dealloc, free_reader}, {Py_tp_methods, methods}, {0, NULL}};
static PyType_Spec reader_spec = {"tokendyno.wire._compiled_loop.Reader", sizeof(Reader), 0, Py_TPFLAGS_DEFAULT, slots};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_compiled_loop", .m_size = -1};

PyMODINIT_FUNC PyInit__compiled_loop(void) {
    int is_ready = (TEMPLATE = PyUnicode_InternFromString("_template")) && (ANSWER = PyUnicode_InternFromString("answer")) &&
                   (REASONING = PyUnicode_InternFromString("reasoning")) && (STAMPS = PyUnicode_InternFromString("stamps")) &&
                   (RECEIVED = PyUnicode_InternFromString("received")) && (NO_TEXT = PyUnicode_FromString(""));
    PyObject *type = is_ready ? PyType_FromSpec(&reader_spec) : NULL;
    PyObject *module = type ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "Reader", type) < 0) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
