/* Opens the libraries that it is given, and says from a thread which MPI it has. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

int MPI_Get_library_version(char *text, int *length);

static void *report(void *unused) {
    static char text[8192];
    int length;
    MPI_Get_library_version(text, &length);
    printf("%.7s\n", text);
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++)
        if (!dlopen(argv[i], RTLD_NOW)) return fprintf(stderr, "%s\n", dlerror());
    pthread_t thread;
    return pthread_create(&thread, NULL, report, NULL) || pthread_join(thread, NULL);
}
