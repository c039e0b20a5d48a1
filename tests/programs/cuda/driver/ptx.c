/* Interprets the part of PTX that Ferrule's kernels use, one thread after the other. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simulated.h"

enum { MOST_NAMES = 128, MOST_STEPS = 256, ILLEGAL_ADDRESS = 700, MISALIGNED_ADDRESS = 716 };
enum code { LD, ST, MOV, CVT, ADD, SUB, MUL, MAD, DIV, SHR, AND, OR, XOR, SETP, SELP, BRA, RET, CODES };
static const char *const CODE_NAMES[CODES] = {"ld",  "st",  "mov", "cvt", "add",  "sub",  "mul", "mad", "div",
                                              "shr", "and", "or",  "xor", "setp", "selp", "bra", "ret"};
enum test { EQ, NE, LT, LE, GT, GE, TESTS };
static const char *const TEST_NAMES[TESTS] = {"eq", "ne", "lt", "le", "gt", "ge"};

/* The first names. The parameters follow them. */
enum { BLOCK, BLOCKS, THREAD, THREADS, ALWAYS, FIRST_PARAMETER };

typedef struct {
    enum code code;
    enum test test;
    char kind; /* b, u, s or f */
    int bits, is_parameter, is_pair, is_wide, guard, operands[4];
    uint64_t offset;
} Step;

/* Registers, parameters, numbers and labels are all named values. */
struct kernel {
    char names[MOST_NAMES][24];
    uint64_t values[MOST_NAMES];
    int name_count, step_count;
    Step steps[MOST_STEPS];
};

static int value_named(Kernel *kernel, const char *name) {
    for (int at = 0; at < kernel->name_count; at++)
        if (strcmp(kernel->names[at], name) == 0) return at;
    if (kernel->name_count == MOST_NAMES) abort();
    snprintf(kernel->names[kernel->name_count], sizeof *kernel->names, "%s", name);
    kernel->values[kernel->name_count] = strtoull(name, NULL, 10);
    return kernel->name_count++;
}

static int index_of(const char *word, const char *const *words, int count) {
    while (count-- > 0 && strcmp(word, words[count]) != 0) {}
    return count;
}

static int parse_step(Kernel *kernel, char *line) {
    static const char *const ignored[] = {"global", "lo", "rn"};
    Step step = {.guard = ALWAYS};
    char *word = strtok_r(line, " ;", &line), *parts;
    if (*word == '@') step.guard = value_named(kernel, word + 1), word = strtok_r(NULL, " ;", &line);
    int code = index_of(strtok_r(word, ".", &parts), CODE_NAMES, CODES), found, count = 0;
    step.code = code;
    while ((word = strtok_r(NULL, ".", &parts))) {
        if ((found = index_of(word, TEST_NAMES, TESTS)) >= 0) step.test = found;
        else if (strcmp(word, "param") == 0) step.is_parameter = 1;
        else if (strcmp(word, "v2") == 0) step.is_pair = 1;
        else if (strcmp(word, "wide") == 0) step.is_wide = 1;
        else if (strcmp(word, "pred") == 0) step.kind = 'b', step.bits = 1;
        else if (strchr("busf", *word) && atoi(word + 1)) step.kind = *word, step.bits = atoi(word + 1);
        else if (index_of(word, ignored, 3) < 0) return 0;
    }
    while ((word = strtok_r(NULL, " ,;[]{}", &line)) && count < 4) {
        char *plus = strchr(word, '+');
        if (plus) *plus = 0, step.offset = strtoull(plus + 1, NULL, 10);
        step.operands[count++] = value_named(kernel, word);
    }
    kernel->steps[kernel->step_count++] = step;
    return code >= 0 && kernel->step_count < MOST_STEPS;
}

Kernel *parse_ptx(const char *text) {
    Kernel *kernel = calloc(1, sizeof *kernel);
    char *copy = strdup(text), *rest, name[24];
    const char *first[] = {"%ctaid.x", "%nctaid.x", "%tid.x", "%ntid.x", "1"};
    for (int at = 0; at < FIRST_PARAMETER; at++) value_named(kernel, first[at]);
    for (char *at = copy; (at = strstr(at, ".param .u64 ")); at++)
        if (sscanf(at, ".param .u64 %23[a-z]", name) == 1) value_named(kernel, name);
    int is_sound = kernel->name_count == FIRST_PARAMETER + PARAMETERS;
    for (char *line = strtok_r(copy, "\n", &rest); line && is_sound; line = strtok_r(NULL, "\n", &rest)) {
        line += strspn(line, " ");
        if (strchr("./{}", *line)) continue;
        if (!strchr(line, ':')) is_sound = parse_step(kernel, line);
        else kernel->values[value_named(kernel, strsep(&line, ":"))] = kernel->step_count;
    }
    free(copy);
    return is_sound ? kernel : NULL;
}

static inline uint64_t extended(const Step *step, uint64_t value) {
    int unused = 64 - step->bits;
    return step->kind == 's' ? (uint64_t)((int64_t)(value << unused) >> unused) : value << unused >> unused;
}

#define COMPARE(a, b) (step->test == EQ ? a == b : step->test == NE ? a != b : step->test == LT ? a < b \
                     : step->test == LE ? a <= b : step->test == GT ? a > b : a >= b)

#define REAL(type)                                                                 \
    do {                                                                           \
        type x, y;                                                                 \
        memcpy(&x, &a, sizeof x), memcpy(&y, &b, sizeof y);                        \
        if (step->code == SETP) return COMPARE(x, y);                              \
        x = step->code == ADD ? x + y : step->code == SUB ? x - y : x * y;         \
        return memcpy(&a, &x, sizeof x), a;                                        \
    } while (0)

static uint64_t real(const Step *step, uint64_t a, uint64_t b) {
    if (step->bits == 64) REAL(double);
    if (step->bits == 32) REAL(float);
#ifdef __FLT16_MAX__
    REAL(_Float16);
#endif
    abort();
}

/* Operands are the address and then the registers, or for a load the reverse. */
static int access_memory(const Step *step, uint64_t *values) {
    int words = 1 + step->is_pair, size = step->bits / 8, is_load = step->code == LD;
    uint64_t address = values[step->operands[is_load ? words : 0]] + step->offset;
    if (address & (words * size - 1)) return MISALIGNED_ADDRESS;
    char *memory = kernel_memory(address, words * size);
    if (!memory) return ILLEGAL_ADDRESS;
    for (int at = 0; at < words; at++, memory += size) {
        uint64_t *value = &values[step->operands[at + !is_load]];
        if (is_load) memcpy(value, memory, size), *value = extended(step, *value);
        else memcpy(memory, value, size);
    }
    return 0;
}

static int run_thread(const Kernel *kernel, uint64_t *values) {
    for (int next = 0, fault; next < kernel->step_count;) {
        const Step *step = &kernel->steps[next++];
        if (!values[step->guard]) continue;
        uint64_t *result = &values[step->operands[0]];
        if (step->code == RET) break;
        if (step->code == BRA) {
            next = *result;
            continue;
        }
        uint64_t a = extended(step, values[step->operands[1]]), b = extended(step, values[step->operands[2]]);
        if (step->kind == 'f') {
            *result = real(step, a, b);
            continue;
        }
        switch (step->code) {
        case LD:
        case ST:
            if (step->is_parameter) *result = a;
            else if ((fault = access_memory(step, values))) return fault;
            continue;
        case SETP: *result = step->kind == 's' ? COMPARE((int64_t)a, (int64_t)b) : COMPARE(a, b); continue;
        case ADD: a += b; break;
        case SUB: a -= b; break;
        case MUL: a *= b; break;
        case MAD: a = a * b + values[step->operands[3]]; break;
        case DIV: a /= b; break;
        case SHR: a >>= b; break;
        case AND: a &= b; break;
        case OR: a |= b; break;
        case XOR: a ^= b; break;
        case SELP: a = values[step->operands[3]] ? a : b; break;
        default: break;
        }
        *result = step->is_wide ? a : extended(step, a);
    }
    return 0;
}

/* From the last thread to the first, so that a kernel that depends on their order fails. */
int run_kernel(const Kernel *kernel, unsigned blocks, unsigned threads, const uint64_t *arguments) {
    uint64_t values[MOST_NAMES];
    memcpy(values, kernel->values, sizeof values);
    memcpy(&values[FIRST_PARAMETER], arguments, PARAMETERS * sizeof *arguments);
    values[BLOCKS] = blocks, values[THREADS] = threads;
    int fault = 0;
    for (unsigned at = blocks * threads; at-- > 0 && !fault;) {
        values[BLOCK] = at / threads, values[THREAD] = at % threads;
        fault = run_thread(kernel, values);
    }
    return fault;
}
