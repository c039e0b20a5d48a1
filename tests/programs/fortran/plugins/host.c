/* Opens plug-ins as Python opens extension modules, and is not itself linked with MPI.
 * usage: host [local|global|deep|closed FILE]...    The first plug-in starts and ends MPI. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    void (*finish)(void) = NULL;
    for (int i = 1; i + 1 < argc; i += 2) {
        int is_deep = !strcmp(argv[i], "deep");
        int scope = !strcmp(argv[i], "global") ? RTLD_GLOBAL : is_deep ? RTLD_DEEPBIND : RTLD_LOCAL;
        void *plugin = dlopen(argv[i + 1], RTLD_NOW | scope);
        if (!plugin) return fprintf(stderr, "%s\n", dlerror());
        fprintf(stderr, "%s %s\n", argv[i], argv[i + 1]);
        int has_own_blocks = is_deep || strstr(argv[i + 1], "symbolic") || strstr(argv[i + 1], "hidden");
        ((void (*)(int, int))dlsym(plugin, "check"))(i, has_own_blocks);
        if (!finish) finish = dlsym(plugin, "finish");
        if (!strcmp(argv[i], "closed")) dlclose(plugin);
    }
    finish();
}
