/* Makes a program load Ferrule wherever it would have found another MPI.
 *
 * An RPATH or a full path comes before LD_LIBRARY_PATH, and LD_PRELOAD would have to know the
 * program's ABI. So this is an auditor (rtld-audit(7)): the loader asks it about each library that
 * it looks for, and it answers with the file of that name beside itself, if the library is an MPI's.
 *
 * The loader holds its lock during each call, and copies each answer. */
#include "static_tls.h"
#include "valgrind.h"

#define EXPORTED __attribute__((visibility("default")))

/* This file's folder, and after it the name of the latest answer. */
static char answer[PATH_MAX + NAME_MAX + 1];
static char *answer_name;

static void find_own_folder(void)
{
    struct contents maps = read_whole("/proc/self/maps");
    if (!maps.text)
        return;
    size_t here = (size_t)find_own_folder;
    for (char *line = maps.text, *line_end; (line_end = find("\n", line)); line = line_end + 1) {
        *line_end = '\0';
        const char *field = line, *path = find("/", line);
        size_t start = parse_number(&field, 16), end = (field++, parse_number(&field, 16));
        if (start <= here && here < end && path && line_end - path < PATH_MAX) {
            append(answer, path);
            answer_name = (char *)file_name(answer);
        }
    }
    SYSTEM_CALL(munmap, maps.text, maps.capacity);
}

/* Our library for `name`, or NULL. Only the stem and the major version say what a library is, so
 * libmpi.so.40.30.4 and a wheel's libmpi-1a2b3c4d.so.40.30.4 are both libmpi.so.40. */
static char *replacement(const char *name)
{
    const char *version = find(".so.", name);
    if (!after("libmpi", name) || !version || length_of(name) > NAME_MAX)
        return NULL;
    if (!answer_name)
        find_own_folder();
    if (!answer_name)
        return NULL;
    char *end = answer_name;
    while (name < version && *name != '-')
        *end++ = *name++;
    end = append(end, ".so.");
    for (version += 4; *version && *version != '.';)
        *end++ = *version++;
    *end = '\0';
    return SYSTEM_CALL(faccessat, AT_FDCWD, answer, R_OK) == 0 ? answer : NULL;
}

static bool read_at(int file, size_t offset, void *into, size_t size)
{
    return SYSTEM_CALL(pread64, file, into, size, offset) == (long)size;
}

/* Finds the first segment of `type`, which for PT_LOAD must hold `address`. */
static bool find_segment(int file, unsigned type, size_t address, ElfW(Phdr) *segment)
{
    ElfW(Ehdr) header = {0};
    if (!read_at(file, 0, &header, sizeof header) || !after(ELFMAG, (char *)header.e_ident) ||
        header.e_phentsize != sizeof *segment)
        return false;
    for (unsigned i = 0; i < header.e_phnum; i++)
        if (read_at(file, header.e_phoff + i * sizeof *segment, segment, sizeof *segment) &&
            segment->p_type == type && (type != PT_LOAD || address - segment->p_vaddr < segment->p_filesz))
            return true;
    return false;
}

static const char *soname_of(int file)
{
    static char soname[NAME_MAX + 1];
    ElfW(Phdr) segment = {0};
    ElfW(Dyn) entry = {0};
    size_t strings = 0, index = 0;
    if (!find_segment(file, PT_DYNAMIC, 0, &segment))
        return "";
    for (size_t at = segment.p_offset; read_at(file, at, &entry, sizeof entry) && entry.d_tag; at += sizeof entry) {
        strings = entry.d_tag == DT_STRTAB ? entry.d_un.d_ptr : strings;
        index = entry.d_tag == DT_SONAME ? entry.d_un.d_val : index;
    }
    if (!index || !find_segment(file, PT_LOAD, strings, &segment))
        return "";
    size_t offset = segment.p_offset + (strings - segment.p_vaddr) + index;
    return SYSTEM_CALL(pread64, file, soname, NAME_MAX, offset) > 0 ? soname : "";
}

/* A name such as libmpi.so says nothing about the ABI, but the file that it leads to does. */
static char *replacement_for_file(const char *path)
{
    int file = open_to_read(path);
    if (file < 0)
        return NULL;
    char *ours = replacement(soname_of(file));
    SYSTEM_CALL(close, file);
    return ours;
}

static void suppress_valgrinds_false_errors(void)
{
    static char option[sizeof answer + 32];
    find_own_folder();
    if (!answer_name)
        return;
    append(answer_name, "ferrule/valgrind.supp");
    append(append(option, "--suppressions="), answer);
    if (SYSTEM_CALL(faccessat, AT_FDCWD, answer, R_OK) == 0)
        change_valgrind_option(option);
}

EXPORTED unsigned la_version(unsigned version)
{
    if (is_under_valgrind())
        suppress_valgrinds_false_errors();
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

/* It is called with the name that is wanted, and then with each path that the loader tries. */
EXPORTED char *la_objsearch(const char *wanted, uintptr_t *cookie, unsigned step)
{
    const char *name = file_name(wanted);
    if (!after("libmpi", name))
        return (char *)wanted;
    char *ours = replacement(name);
    if (!ours && name != wanted)
        ours = replacement_for_file(wanted);
    if (!ours)
        return (char *)wanted;
    library_redirected(ours);
    return ours;
}

EXPORTED unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie)
{
    /* The program itself has no name. */
    if (namespace == LM_ID_BASE && object->l_name[0])
        library_mapped(object);
    return 0;
}

EXPORTED void la_activity(uintptr_t *cookie, unsigned activity)
{
    /* The cookie is the first object of the namespace, unless it is changed in la_objopen. */
    if (activity == LA_ACT_CONSISTENT && !((struct link_map *)*cookie)->l_name[0])
        start_finished();
}
