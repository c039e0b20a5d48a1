/* A library whose thread-local storage must be static, as jemalloc's must. */
static __thread char block[BYTES] __attribute__((tls_model("initial-exec"), aligned(ALIGNMENT)));

char *own_block(void) { return block; }
