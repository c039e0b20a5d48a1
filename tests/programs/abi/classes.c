/* Each error class that classes.h lists is its own class, and has a string. */
#include "../check.h"

static const int classes[] = {
#include "classes.h"
};

int main(void) {
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++) {
        char string[MPI_MAX_ERROR_STRING];
        int length;
        CHECK_EQ(class_of(classes[i]), classes[i]);
        CHECK_EQ(MPI_Error_string(classes[i], string, &length), MPI_SUCCESS);
        CHECK(length > 0);
    }
    puts("ok");
}
