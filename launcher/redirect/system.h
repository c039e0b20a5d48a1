/* The little of libc that the auditor needs.
 *
 * An auditor that is linked with libc gets a second copy of it. That copy slows every start, may
 * not match the program's loader, and crashes Valgrind. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The result is negative on failure. */
static inline long system_call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined __x86_64__
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b,
                     x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#else
    return syscall(number, a, b, c, d, e, f);
#endif
}

#define SYSTEM_CALL_6(name, a, b, c, d, e, f, ...) \
    system_call(SYS_##name, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYSTEM_CALL(...) SYSTEM_CALL_6(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline size_t length_of(const char *text)
{
    size_t length = 0;
    while (text[length])
        length++;
    return length;
}

/* What follows `prefix` in `text`, or NULL if `text` does not begin with it. */
static inline char *after(const char *prefix, const char *text)
{
    for (; *prefix; prefix++, text++)
        if (*text != *prefix)
            return NULL;
    return (char *)text;
}

/* Where `part` first occurs in `text`, or NULL. */
static inline char *find(const char *part, const char *text)
{
    for (; *text; text++)
        if (after(part, text))
            return (char *)text;
    return NULL;
}

static inline const char *file_name(const char *path)
{
    const char *name = path;
    for (; *path; path++)
        if (*path == '/')
            name = path + 1;
    return name;
}

/* Returns the new end. */
static inline char *append(char *end, const char *text)
{
    while ((*end = *text++))
        end++;
    return end;
}

/* Skips the digits at `*text`, which are in lower case. */
static inline size_t parse_number(const char **text, unsigned base)
{
    for (size_t number = 0;; ++*text) {
        unsigned digit = **text >= 'a' ? **text - 'a' + 10 : **text <= '9' ? **text - '0' : base;
        if (digit >= base)
            return number;
        number = number * base + digit;
    }
}

/* Zeroed memory, or NULL. `sharing` is MAP_PRIVATE or MAP_SHARED. */
static inline void *allocate(size_t size, int sharing)
{
    long address = SYSTEM_CALL(mmap, 0, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1);
    return address < 0 ? NULL : (void *)address;
}

static inline int open_to_read(const char *path)
{
    return SYSTEM_CALL(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* The text of a file of /proc, which is NULL on failure. It is followed by a NUL. */
struct contents {
    char *text;
    size_t length, capacity;
};

static inline struct contents read_whole(const char *path)
{
    for (size_t capacity = 1 << 16;; capacity *= 4) {
        struct contents file = {allocate(capacity, MAP_PRIVATE), 0, capacity};
        if (!file.text)
            return file;
        long descriptor = open_to_read(path), count;
        while ((count = SYSTEM_CALL(read, descriptor, file.text + file.length, capacity - file.length)) > 0)
            file.length += count;
        SYSTEM_CALL(close, descriptor);
        if (count == 0 && file.length < capacity)
            return file;
        SYSTEM_CALL(munmap, file.text, capacity);
        if (count < 0)
            return (struct contents){0};
    }
}
