/* The datatype calls at the C boundary. The type maps themselves are tested in Rust. */
#include <limits.h>

#include "check.h"

static void large_constructors_report_large_counts(void) {
    MPI_Count huge = 3LL << 31, integers, addresses, counts, types, values[3], size;
    MPI_Datatype vector, old;
    int combiner, small;
    MPI_Type_vector_c(huge, 1, -2, MPI_SHORT, &vector);
    MPI_Type_get_envelope_c(vector, &integers, &addresses, &counts, &types, &combiner);
    CHECK(integers == 0 && addresses == 0 && counts == 3 && types == 1 && combiner == MPI_COMBINER_VECTOR);
    MPI_Type_get_contents_c(vector, 0, 0, 3, 1, NULL, NULL, values, &old);
    CHECK(values[0] == huge && values[1] == 1 && values[2] == -2 && old == MPI_SHORT);
    CHECK_CLASS(MPI_Type_get_contents_c(vector, 0, 0, 2, 1, NULL, NULL, values, &old), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_get_envelope(vector, &small, &small, &small, &combiner), MPI_ERR_TYPE);
    MPI_Type_size(vector, &small);
    MPI_Type_size_c(vector, &size);
    CHECK(small == MPI_UNDEFINED && size == 2 * huge);
    MPI_Type_free(&vector);
}

static void a_part_outlives_its_handle(void) {
    MPI_Datatype pair, whole, part;
    int integers[2], size;
    MPI_Aint address;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    MPI_Type_create_struct(1, (int[]){3}, (MPI_Aint[]){16}, &pair, &whole);
    MPI_Type_free(&pair);
    MPI_Type_get_contents(whole, 2, 1, 1, integers, &address, &part);
    MPI_Type_free(&whole);
    MPI_Type_size(part, &size);
    CHECK(integers[0] == 1 && integers[1] == 3 && address == 16 && size == 8);
    MPI_Type_free(&part);
}

static void types_are_looked_up(void) {
    MPI_Datatype found;
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &found);
    CHECK(found == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_BYTE, &found);
    CHECK(found == MPI_DATATYPE_NULL);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &found);
    CHECK(found == MPI_REAL8);
    MPI_Type_create_f90_real(MPI_UNDEFINED, 100, &found);
    double one = 1, sum;
    MPI_Allreduce(&one, &sum, 1, found, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size_of(MPI_COMM_WORLD));
    CHECK_CLASS(MPI_Type_free(&found), MPI_ERR_TYPE);
}

static void packing_stays_within_its_buffer(void) {
    char packed[10] = "untouched";
    int values[2] = {1, 2}, position = 3;
    MPI_Aint external = 0;
    CHECK_CLASS(MPI_Pack(values, 2, MPI_INT, packed, 10, &position, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Unpack(packed, 10, &position, values, 2, MPI_INT, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Pack(values, 0, MPI_INT, packed, 2, &position, MPI_COMM_SELF), MPI_ERR_ARG);
    CHECK(position == 3 && strcmp(packed, "untouched") == 0 && values[0] == 1);
    MPI_Pack_external("external32", values, 2, MPI_INT, packed, 10, &external);
    CHECK(external == 8 && memcmp(packed, "\0\0\0\1\0\0\0\2", 8) == 0);
    CHECK_CLASS(MPI_Pack_external_size("morse", 1, MPI_INT, &external), MPI_ERR_UNSUPPORTED_DATAREP);
}

static void bad_arguments_are_refused(void) {
    MPI_Datatype type, named = MPI_INT;
    int one[] = {1}, two[] = {2};
    CHECK_CLASS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_contiguous_c(LLONG_MAX / 2, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_create_hvector(3, 1, LONG_MAX / 2, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_indexed(1, (int[]){-1}, one, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_subarray(1, two, two, one, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_subarray(1, two, one, one, -1, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_free(&named), MPI_ERR_TYPE);

    MPI_Type_contiguous(2, MPI_INT, &type);
    CHECK_CLASS(MPI_Send(one, 0, type, MPI_PROC_NULL, 0, MPI_COMM_SELF), MPI_ERR_TYPE);
    MPI_Datatype freed = type;
    MPI_Type_free(&type);
    CHECK_CLASS(MPI_Type_commit(&freed), MPI_ERR_TYPE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    large_constructors_report_large_counts();
    a_part_outlives_its_handle();
    types_are_looked_up();
    packing_stays_within_its_buffer();
    bad_arguments_are_refused();
    return MPI_Finalize();
}
