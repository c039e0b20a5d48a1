/* Data that differs from one message to the next. It is quick to make on an emulated CPU. */
#ifndef PATTERN_H
#define PATTERN_H

#include <stdint.h>

#include "check.h"

static inline void fill(void *buffer, size_t bytes, uint64_t number) {
    for (size_t i = 0; i < bytes / 8; i++) ((uint64_t *)buffer)[i] = number << 32 | i;
}

static inline void verify(const void *buffer, size_t bytes, uint64_t number) {
    for (size_t i = 0; i < bytes / 8; i++) CHECK_EQ(((const uint64_t *)buffer)[i], number << 32 | i);
}

/* Sends the buffer to `peer` or receives it from there, and checks what arrives. */
static inline void pass(int sending, void *buffer, size_t bytes, uint64_t number, int peer, MPI_Comm comm) {
    if (sending) {
        fill(buffer, bytes, number);
        MPI_Send(buffer, (int)bytes, MPI_BYTE, peer, 0, comm);
    } else {
        MPI_Recv(buffer, (int)bytes, MPI_BYTE, peer, 0, comm, MPI_STATUS_IGNORE);
        verify(buffer, bytes, number);
    }
}

#endif
