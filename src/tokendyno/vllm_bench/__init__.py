"""`vllm bench serve`'s flags, console block and result file, over our own client."""
