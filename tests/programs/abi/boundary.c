/* Bad arguments, error handlers, error codes and the conversion of handles. */
#include <stdint.h>

#include "check.h"

static void check_message(int code, const char *expected) {
    char message[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, message, &length);
    CHECK_EQ(length, strlen(message));
    if (!strstr(message, expected)) fprintf(stderr, "the message is: %s\n", message);
    CHECK(strstr(message, expected));
}

static void messages_name_function_argument_and_value(void) {
    int x = 0;
    check_message(MPI_Send(&x, -5, MPI_INT, 0, 0, MPI_COMM_SELF), "MPI_Send: count is -5");
    check_message(MPI_Send(&x, 1, MPI_INT, 0, -7, MPI_COMM_SELF), "MPI_Send: tag is -7");
    check_message(MPI_Send(&x, 1, MPI_INT, -9, 0, MPI_COMM_SELF), "MPI_Send: dest is -9");
    check_message(MPI_Comm_size(MPI_COMM_NULL, &x), "MPI_Comm_size: comm is MPI_COMM_NULL");
    check_message(MPI_Comm_size(MPI_COMM_SELF, NULL), "size is a null pointer");
    check_message(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, MPI_COMM_SELF), "buf is MPI_IN_PLACE");

    MPI_Datatype made, types[] = {MPI_INT, MPI_DATATYPE_NULL};
    check_message(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, types, &made),
                  "array_of_types[1] is MPI_DATATYPE_NULL");
}

static void made_up_handles_are_errors(void) {
    uint64_t bits = 88172645463325252u;
    for (int i = 0; i < 20000; i++) {
        bits ^= bits << 13, bits ^= bits >> 7, bits ^= bits << 17;
        intptr_t value = i < 3 ? i - 1 : i % 2 ? (intptr_t)bits : (int)bits;
        MPI_Request request = (MPI_Request)value;
        int x;
        CHECK_CLASS(MPI_Comm_size((MPI_Comm)value, &x), MPI_ERR_COMM);
        CHECK_CLASS(MPI_Type_size((MPI_Datatype)value, &x), MPI_ERR_TYPE);
        CHECK_CLASS(MPI_Group_size((MPI_Group)value, &x), MPI_ERR_GROUP);
        CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
    }
}

static void freed_and_mixed_up_handles_are_errors(void) {
    MPI_Datatype type, stale, named = MPI_INT;
    MPI_Group group;
    int x;
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Comm_group(MPI_COMM_WORLD, &group);
    CHECK_CLASS(MPI_Type_size((MPI_Datatype)group, &x), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Comm_size((MPI_Comm)MPI_INT, &x), MPI_ERR_COMM);
    MPI_Group_free(&group);

    stale = type;
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
    MPI_Type_contiguous(3, MPI_INT, &type); /* It takes the freed one's place in the table. */
    CHECK_CLASS(MPI_Type_size(stale, &x), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_free(&stale), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_free(&named), MPI_ERR_TYPE);
    CHECK_EQ(MPI_Type_free(&type), MPI_SUCCESS);

    MPI_Request request, copy;
    MPI_Irecv(&x, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_SELF, &request);
    copy = request;
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_CLASS(MPI_Wait(&copy, MPI_STATUS_IGNORE), MPI_ERR_REQUEST);
}

static MPI_Comm blamed;
static int calls;

static void note(MPI_Comm *comm, int *code, ...) {
    blamed = *comm;
    calls++;
}

static void errors_reach_the_handler_of_their_communicator(void) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Request request;
    int one, two[2] = {0};
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);

    CHECK_CLASS(MPI_Send(two, 1, MPI_INT, 1, 0, comm), MPI_ERR_RANK);
    CHECK(calls == 1 && blamed == comm);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, comm, &request);
    MPI_Send(two, 2, MPI_INT, 0, 0, comm);
    CHECK_CLASS(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, comm, &request);
    MPI_Send(two, 2, MPI_INT, 0, 0, comm);
    CHECK_CLASS(MPI_Waitall(1, &request, (MPI_Status[1]){0}), MPI_ERR_IN_STATUS);
    CHECK(calls == 3 && blamed == comm);
    CHECK_CLASS(MPI_Type_size(MPI_DATATYPE_NULL, &one), MPI_ERR_TYPE);
    CHECK_EQ(calls, 3);
    MPI_Comm_free(&comm);
}

static void added_error_codes(void) {
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    CHECK(class > MPI_ERR_LASTCODE);
    CHECK_EQ(class_of(code), class);
    check_message(code, "out of cheese");
    CHECK_CLASS(MPI_Add_error_string(MPI_ERR_ARG, "mine"), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_class(class), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Remove_error_code(code), MPI_ERR_ARG);
    CHECK_EQ(MPI_Remove_error_string(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_code(code), MPI_SUCCESS);
    CHECK_EQ(MPI_Remove_error_class(class), MPI_SUCCESS);
    CHECK_CLASS(MPI_Error_class(code, &class), MPI_ERR_ARG);
}

static void handles_and_statuses_survive_conversion(void) {
    MPI_Datatype type;
    MPI_Type_contiguous(2, MPI_INT, &type);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(type)) == type);
    CHECK(MPI_Type_fromint(MPI_Type_toint(MPI_DOUBLE_INT)) == MPI_DOUBLE_INT);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(MPI_COMM_WORLD)) == MPI_COMM_WORLD);
    CHECK(MPI_File_f2c(MPI_File_c2f(MPI_FILE_NULL)) == MPI_FILE_NULL);
    MPI_Type_free(&type);

    MPI_Status status = {.MPI_SOURCE = 3, .MPI_TAG = 4}, back;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_Count count;
    int cancelled;
    MPI_Status_set_elements_x(&status, MPI_BYTE, 5000000000);
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_c2f(&status, fortran);
    CHECK(fortran[MPI_F_SOURCE] == 3 && fortran[MPI_F_TAG] == 4);
    MPI_Status_f2c(fortran, &back);
    MPI_Get_count_c(&back, MPI_BYTE, &count);
    MPI_Test_cancelled(&back, &cancelled);
    CHECK(count == 5000000000 && cancelled);
}

static void fortran_types_cannot_change(void) {
    int yes = -1, no = -1, is_set;
    MPI_Abi_get_fortran_booleans(sizeof yes, &yes, &no, &is_set);
    CHECK(is_set && yes == 1 && no == 0);
    CHECK_EQ(MPI_Abi_set_fortran_booleans(sizeof yes, &yes, &no), MPI_SUCCESS);
    CHECK_CLASS(MPI_Abi_set_fortran_booleans(sizeof yes, &no, &yes), MPI_ERR_ABI);

    MPI_Info info;
    int major, minor;
    MPI_Abi_get_version(&major, &minor);
    MPI_Abi_get_fortran_info(&info);
    CHECK_EQ(info == MPI_INFO_NULL, major < 0);
    if (info == MPI_INFO_NULL) MPI_Info_create(&info);
    CHECK_EQ(MPI_Abi_set_fortran_info(info), MPI_SUCCESS);
    MPI_Info_set(info, "mpi_integer_size", "8");
    CHECK_CLASS(MPI_Abi_set_fortran_info(info), MPI_ERR_ABI);
    MPI_Info_free(&info);
}

static void version_is_the_headers(void) {
    int version, subversion;
    MPI_Get_version(&version, &subversion);
    CHECK(version == MPI_VERSION && subversion == MPI_SUBVERSION);
}

int main(int argc, char **argv) {
    int size;
    if (argc > 1 && !strcmp(argv[1], "early")) MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Init(&argc, &argv);
    if (argc > 1 && !strcmp(argv[1], "fatal")) MPI_Send(&size, -5, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    messages_name_function_argument_and_value();
    made_up_handles_are_errors();
    freed_and_mixed_up_handles_are_errors();
    errors_reach_the_handler_of_their_communicator();
    added_error_codes();
    handles_and_statuses_survive_conversion();
    fortran_types_cannot_change();
    version_is_the_headers();
    size_of(MPI_COMM_WORLD);
    MPI_Finalize();
    if (argc > 1 && !strcmp(argv[1], "late")) MPI_Comm_size(MPI_COMM_WORLD, &size);
    puts("ok");
}
