/* What audit.c tells static_tls.c. */
#include "system.h"

/* The loader has mapped a library, and has not relocated it yet. This may not return. */
void library_mapped(const struct link_map *library);

/* The loader will open `path` in place of another MPI's library. */
void library_redirected(const char *path);

/* The loader has mapped all libraries that the program is linked with. */
void start_finished(void);
