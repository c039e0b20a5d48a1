/* Attributes, info, names, error handlers, the user's error codes, and MPI_Alloc_mem. */
#include "check.h"

#include <stdint.h>

static char deleted[16];
static MPI_Comm failed_on;
static int failed_with;

static int note_deletion(MPI_Comm comm, int keyval, void *value, void *refusal) {
    if (refusal && *(int *)refusal) return *(int *)refusal;
    strcat(deleted, value);
    return MPI_SUCCESS;
}

static void note_failure(MPI_Comm *comm, int *code, ...) {
    failed_on = *comm;
    failed_with = *code;
}

static void attributes(void) {
    int refusal = MPI_ERR_OTHER, copied, private, found, *tag_limit;
    char *value;
    MPI_Comm comm, copy;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, note_deletion, &copied, &refusal);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, note_deletion, &private, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_attr(comm, copied, "a");
    MPI_Comm_set_attr(comm, private, "b");
    MPI_Comm_dup(comm, &copy);
    MPI_Comm_get_attr(copy, private, &value, &found);
    CHECK(!found);
    CHECK_CLASS(MPI_Type_set_attr(MPI_INT, copied, "c"), MPI_ERR_KEYVAL);
    MPI_Comm_free_keyval(&copied);

    CHECK_CLASS(MPI_Comm_free(&copy), MPI_ERR_OTHER);
    refusal = 0;
    MPI_Comm_free(&copy);
    MPI_Comm_free(&comm);
    CHECK(!strcmp(deleted, "aba"));

    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &tag_limit, &found);
    CHECK(found && *tag_limit >= 32767);
    CHECK_CLASS(MPI_Comm_set_attr(MPI_COMM_WORLD, MPI_TAG_UB, "d"), MPI_ERR_KEYVAL);

    deleted[0] = 0;
    MPI_Comm_set_attr(MPI_COMM_SELF, private, "finalize");
}

static void handlers_and_codes(void) {
    int error_class, code, len;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Add_error_class(&error_class);
    MPI_Add_error_code(error_class, &code);
    MPI_Add_error_string(code, "out of tea");
    MPI_Error_string(code, text, &len);
    CHECK(class_of(code) == error_class && !strcmp(text, "out of tea"));

    MPI_Comm comm, heir;
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(note_failure, &handler);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_split(comm, 0, 0, &heir);
    MPI_Comm_call_errhandler(heir, code);
    CHECK(failed_on == heir && failed_with == code);
    MPI_Comm_remote_size(comm, &len);
    CHECK(failed_on == comm && class_of(failed_with) == MPI_ERR_COMM);

    CHECK_CLASS(MPI_Remove_error_class(error_class), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_CLASS(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_CLASS(MPI_Remove_error_class(error_class), MPI_SUCCESS);
}

static void hints_and_names(MPI_Info info) {
    char text[MPI_MAX_OBJECT_NAME];
    int len = 3, found;
    MPI_Comm comm;
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    CHECK_CLASS(MPI_Info_delete(info, "absent"), MPI_ERR_INFO_NOKEY);
    MPI_Info_free(&info);
    MPI_Comm_get_info(comm, &info);
    MPI_Info_get_string(info, "mpi_assert_no_any_tag", &len, text, &found);
    CHECK(found && len == sizeof "true" && !strcmp(text, "tr"));
    MPI_Info_free(&info);

    MPI_Comm_set_name(comm, " tea  ");
    MPI_Comm_get_name(comm, text, &len);
    CHECK(len == 4 && !strcmp(text, " tea"));
}

static void memory(void) {
    char *base;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    MPI_Alloc_mem(10, info, &base);
    CHECK_EQ((uintptr_t)base % 65536, 0);
    CHECK_CLASS(MPI_Free_mem(base + 1), MPI_ERR_BASE);
    CHECK_CLASS(MPI_Free_mem(base), MPI_SUCCESS);
    CHECK_CLASS(MPI_Alloc_mem((MPI_Aint)1 << 60, info, &base), MPI_ERR_NO_MEM);
    MPI_Info_free(&info);
}

int main(void) {
    MPI_Info early;
    MPI_Info_create(&early);
    MPI_Info_set(early, "mpi_assert_no_any_tag", "true");
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    attributes();
    handlers_and_codes();
    hints_and_names(early);
    memory();
    MPI_Finalize();
    CHECK(!strcmp(deleted, "finalize"));
    return 0;
}
