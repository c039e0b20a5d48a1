/* Gives a program the static thread-local storage (TLS) that it has without an auditor.
 *
 * glibc normally sizes static TLS for all libraries that the program is linked with. An auditor may
 * use TLS itself, so with one glibc fixes the size first, and the libraries must fit in the surplus
 * that is meant for dlopen: under 2 KiB. A large surplus for everyone would come out of each
 * thread's stack. So we add up the libraries' TLS as they are mapped, and if it does not fit, we
 * execute the program again with a surplus that is larger by that much. None of its code has run. */
#include <signal.h>
#include <sys/stat.h>

#include "static_tls.h"
#include "valgrind.h"

#define TUNABLES "GLIBC_TUNABLES="
#define SURPLUS "glibc.rtld.optional_static_tls"
/* glibc ignores this tunable. Its value is "BYTES,INODE": by how much we raised the surplus, which
 * follows it, and for which program. */
#define RAISED ":ferrule.static_tls="

enum {
    DEFAULT_SURPLUS = 512,
    /* What glibc adds for the auditor's own libc, which we do not have. */
    AUDITORS_SHARE = 288,
    /* What fits in every version's surplus. */
    ALWAYS_FITS = 1024,
    /* The alignment of the thread's own block on x86-64, which no later block can exceed. */
    MAX_ALIGNMENT = 64,
};

static char **arguments, **environment;
static bool is_starting = true;
static size_t raised_by;
/* The TLS of the libraries so far, and of those that say that theirs must be static. The others'
 * must be too if the program refers to it. */
static size_t all_tls, marked_tls;
/* Our libraries so far, each after a colon. */
static char redirected[16 * PATH_MAX];
/* In the child of restart_unaudited, where it copies that list for its parent. */
static char *preload_list;

/* `name` ends with "=". */
static char *variable(const char *name)
{
    for (char **entry = environment; *entry; entry++)
        if (after(name, *entry))
            return after(name, *entry);
    return "";
}

static size_t auxiliary_value(size_t type)
{
    char **end = environment;
    while (*end)
        end++;
    for (ElfW(auxv_t) *entry = (void *)(end + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == type)
            return entry->a_un.a_val;
    return 0;
}

/* Valgrind emulates the reading of this link, but not its use as a path. */
static const char *own_program(void)
{
    static char path[PATH_MAX];
    SYSTEM_CALL(readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path - 1);
    return path;
}

/* 0 if there is no such file. */
static size_t inode_of(const char *path)
{
    static struct stat status;
    return SYSTEM_CALL(newfstatat, AT_FDCWD, path, &status) == 0 ? status.st_ino : 0;
}

__attribute__((constructor)) static void initialize(int argc, char **argv, char **envp)
{
    arguments = argv;
    environment = envp;
    /* ldd only lists the libraries. */
    is_starting = !*variable("LD_TRACE_LOADED_OBJECTS=");
    char *last = NULL;
    for (char *rest = variable(TUNABLES); (rest = find(RAISED, rest)); rest++)
        last = rest;
    if (!last)
        return;
    const char *digits = after(RAISED, last);
    raised_by = parse_number(&digits, 10);
    /* The program's children must not inherit it. An emulator that is on its way to the program,
     * such as Valgrind's launcher, must pass it on. */
    if ((digits = after(",", digits)) && parse_number(&digits, 10) == inode_of(own_program()))
        *last = '\0';
}

/* Valgrind follows an exec only if it is told to. The new Valgrind has the user's options again. */
static bool can_restart(void)
{
    return !is_under_valgrind() || change_valgrind_option("--trace-children=yes");
}

static char **original_arguments(void)
{
    /* A loader that was run as a command has no base, and has removed its own arguments. */
    if (auxiliary_value(AT_BASE))
        return arguments;
    struct contents line = read_whole("/proc/self/cmdline");
    char **words = line.text ? allocate((line.length + 1) * sizeof *words, MAP_PRIVATE) : NULL;
    for (size_t at = 0, count = 0; words && at < line.length; at += length_of(line.text + at) + 1)
        words[count++] = line.text + at;
    return words;
}

/* Executes the program again, with the variable `added` and without those that begin with
 * `replaced` or `removed`. If that fails, the loader goes on and may well succeed. */
static void restart(char *added, const char *replaced, const char *removed)
{
    const char *program = own_program();
    size_t count = 0;
    while (environment[count])
        count++;
    char **words = original_arguments(), **variables = allocate((count + 2) * sizeof *variables, MAP_PRIVATE);
    if (!words || !variables || !*program || !can_restart())
        return;
    char **end = variables;
    for (char **entry = environment; *entry; entry++)
        if (!after(replaced, *entry) && !after(removed, *entry))
            *end++ = *entry;
    *end = added;
    /* The process is named after the path that it was started by, unless that is a script's. */
    const char *path = (const char *)auxiliary_value(AT_EXECFN);
    SYSTEM_CALL(execve, path && inode_of(path) == inode_of(program) ? path : program, words, variables);
    /* The file may have been deleted or replaced. */
    SYSTEM_CALL(execve, "/proc/self/exe", words, variables);
}

static char *append_number(char *end, size_t number)
{
    if (number >= 10)
        end = append_number(end, number / 10);
    *end = '0' + number % 10;
    return end + 1;
}

static void restart_with_more_surplus(void)
{
    const char *tunables = variable(TUNABLES);
    size_t surplus = DEFAULT_SURPLUS;
    for (const char *rest = tunables; (rest = find(SURPLUS "=", rest));) {
        rest = after(SURPLUS "=", rest);
        const char *hexadecimal = after("0x", rest);
        surplus = hexadecimal ? parse_number(&hexadecimal, 16) : parse_number(&rest, 10);
    }
    char *entry = allocate(length_of(tunables) + 256, MAP_PRIVATE);
    if (!entry)
        return;
    /* Newer loaders refuse a list that begins with a colon. */
    char *end = append(append(entry, TUNABLES), *tunables ? tunables : SURPLUS "=512");
    end = append_number(append(end, RAISED), all_tls);
    end = append_number(append(end, ","), inode_of(own_program()));
    append_number(append(end, ":" SURPLUS "="), surplus + all_tls);
    restart(entry, TUNABLES, TUNABLES);
}

/* The last resort, where a program cannot run with an auditor. A child finishes loading to learn
 * which of our libraries it needs, and it starts again with those preloaded and with no auditor. */
static void restart_unaudited(void)
{
    const char *preloaded = variable("LD_PRELOAD=");
    char *entry = allocate(length_of(preloaded) + sizeof "LD_PRELOAD=" + sizeof redirected, MAP_SHARED);
    if (!entry)
        return;
    preload_list = append(append(entry, "LD_PRELOAD="), preloaded);
    append(preload_list, redirected);
    long child = SYSTEM_CALL(clone, SIGCHLD);
    if (child == 0) {
        /* The loader would complain about static TLS. */
        SYSTEM_CALL(close, STDERR_FILENO);
        return;
    }
    if (child > 0) {
        SYSTEM_CALL(wait4, child);
        restart(entry, "LD_PRELOAD=", "LD_AUDIT=");
    }
    preload_list = NULL;
}

static bool is_mapped(const void *address)
{
    static unsigned char residence[16];
    return SYSTEM_CALL(mincore, (size_t)address & -auxiliary_value(AT_PAGESZ), 1, residence) == 0;
}

/* The first segment of `type` in the object that is mapped at `base`, or NULL. */
static const ElfW(Phdr) *segment_of(size_t base, unsigned type)
{
    /* A library that was linked for a fixed address has no header at its base. */
    const ElfW(Ehdr) *header = (void *)base;
    if (!is_mapped(header) || !after(ELFMAG, (char *)header->e_ident))
        return NULL;
    const ElfW(Phdr) *segments = (void *)(base + header->e_phoff);
    if (header->e_phoff != sizeof *header && !is_mapped(segments + header->e_phnum - 1))
        return NULL;
    for (unsigned i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == type)
            return &segments[i];
    return NULL;
}

/* 0 if there is no such entry. */
static size_t dynamic_value(const struct link_map *library, long tag)
{
    for (const ElfW(Dyn) *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

static bool holds(size_t start, size_t size, const char *text)
{
    for (size_t at = 0, length = length_of(text); at + length <= size; at++)
        if (after(text, (char *)start + at))
            return true;
    return false;
}

/* A preloaded heap profiler, such as heaptrack, calls __libc_freeres at exit, and that crashes with
 * an auditor. Valgrind survives it: see valgrind.supp. */
static bool frees_libc(const struct link_map *library)
{
    size_t names = dynamic_value(library, DT_STRTAB);
    bool is_preloaded = find(file_name(library->l_name), variable("LD_PRELOAD="));
    /* The loader has added the base, where it can write to the dynamic section. */
    return is_preloaded && !is_under_valgrind() && names > library->l_addr &&
           holds(names, dynamic_value(library, DT_STRSZ), "__libc_freeres");
}

/* The tunable came with glibc 2.32, but distributions added it to older versions. A loader that has
 * it has its name. */
static bool has_tunable(const struct link_map *library)
{
    for (; library; library = library->l_prev) {
        if (!find("/ld-", library->l_name) && library->l_addr != auxiliary_value(AT_BASE))
            continue;
        const ElfW(Phdr) *segment = segment_of(library->l_addr, PT_LOAD);
        for (; segment && segment->p_type == PT_LOAD; segment++)
            if (holds(library->l_addr + segment->p_vaddr, segment->p_filesz, SURPLUS))
                return true;
    }
    return false;
}

void library_mapped(const struct link_map *library)
{
    if (!is_starting || preload_list)
        return;
    if (frees_libc(library)) {
        restart_unaudited();
        return;
    }
    const ElfW(Phdr) *tls = segment_of(library->l_addr, PT_TLS);
    if (!tls)
        return;
    size_t size = tls->p_memsz + (tls->p_align ? tls->p_align - 1 : 0);
    bool is_marked = dynamic_value(library, DT_FLAGS) & DF_STATIC_TLS;
    all_tls += size;
    marked_tls += is_marked ? tls->p_memsz : 0;
    if (is_marked && tls->p_align > MAX_ALIGNMENT)
        restart_unaudited();
    else if (all_tls <= raised_by + ALWAYS_FITS && marked_tls <= raised_by + AUDITORS_SHARE)
        return;
    else if (has_tunable(library))
        restart_with_more_surplus();
    else if (marked_tls > ALWAYS_FITS)
        restart_unaudited();
}

void library_redirected(const char *path)
{
    if (is_starting && length_of(redirected) + length_of(path) + 2 <= sizeof redirected)
        append(append(redirected + length_of(redirected), ":"), path);
    if (preload_list)
        append(preload_list, redirected);
}

void start_finished(void)
{
    if (preload_list)
        SYSTEM_CALL(exit_group, 0);
    is_starting = false;
}
