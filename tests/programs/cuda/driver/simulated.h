/* What the two halves of the simulated driver share. */
#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct kernel Kernel;
enum { PARAMETERS = 5 };

/* Null if the text has anything but the instructions that the interpreter knows. */
Kernel *parse_ptx(const char *text);

/* Returns 0, or the error of a fault. */
int run_kernel(const Kernel *kernel, unsigned blocks, unsigned threads, const uint64_t *arguments);

/* Where the running kernel finds `len` bytes, or null if it may not touch them. */
void *kernel_memory(uint64_t address, size_t len);
