/* What the rounds of the soak share. A round gets a seed that is the same on all its ranks. */
#ifndef SOAK_H
#define SOAK_H

#include "check.h"
#include <stdint.h>

/* SplitMix64's mixing step. */
static inline uint64_t mix(uint64_t seed, uint64_t salt) {
    uint64_t z = seed + (salt + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

static inline int below(uint64_t *state, int bound) { return (*state = mix(*state, 0)) % bound; }

/* A count of ints, up to 2 MiB of them, in which each power of two is as likely as any other. */
static inline int any_count(uint64_t seed) { return below(&seed, 2 << below(&seed, 19)); }

/* The value at an index of the data that a key names. Sums of a few cannot overflow. */
static inline int value_at(uint64_t key, int index) { return (key + index * 2654435761u) % 1000003; }

static inline int *blank(size_t count) { return malloc((count + 1) * sizeof(int)); }

static inline void fill(int *data, int count, int stride, uint64_t key) {
    for (int i = 0; i < count; i++) data[i * stride] = value_at(key, i);
}

static inline void verify(const int *data, int count, int stride, uint64_t key) {
    for (int i = 0; i < count; i++) CHECK_EQ(data[i * stride], value_at(key, i));
}

void point_to_point(MPI_Comm comm, uint64_t seed);
void collectives(MPI_Comm comm, uint64_t seed);
void one_sided(MPI_Comm comm, uint64_t seed);

#endif
