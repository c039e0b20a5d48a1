/* The tool interface, before, during and after MPI. It needs two ranks. */
#include "check.h"

typedef unsigned long long Count;

static MPI_T_cvar_handle control(const char *name, MPI_Datatype expected) {
    int index, count;
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    CHECK_EQ(MPI_T_cvar_get_index(name, &index), MPI_SUCCESS);
    MPI_T_cvar_get_info(index, NULL, NULL, NULL, &type, NULL, NULL, NULL, NULL, NULL);
    CHECK(type == expected);
    MPI_T_cvar_handle_alloc(index, NULL, &handle, &count);
    return handle;
}

static void settings_are_read_and_written(void) {
    char text[4096];
    Count limit;
    MPI_T_cvar_handle handle = control("FERRULE_UNEXPECTED_LIMIT", MPI_UNSIGNED_LONG_LONG);
    MPI_T_cvar_read(handle, &limit);
    CHECK_EQ(limit, 3 << 20);
    MPI_T_cvar_handle stale = handle;
    MPI_T_cvar_handle_free(&handle);
    CHECK_EQ(MPI_T_cvar_read(stale, &limit), MPI_T_ERR_INVALID_HANDLE);

    handle = control("FERRULE_TRANSPORTS", MPI_CHAR);
    CHECK_EQ(MPI_T_cvar_write(handle, "pigeon"), MPI_T_ERR_INVALID);
    CHECK_EQ(MPI_T_cvar_write(handle, "tcp"), MPI_SUCCESS);
    MPI_T_cvar_read(handle, text);
    CHECK(!strcmp(text, "tcp"));
}

static void strings_are_cut_to_fit(void) {
    char name[5];
    int needed = 0, length = sizeof name;
    MPI_T_cvar_get_info(0, NULL, &needed, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    MPI_T_cvar_get_info(0, name, &length, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    CHECK(needed > 9 && length == 5 && !strcmp(name, "FERR"));
}

static void categories_hold_every_variable(void) {
    int categories, controls, counters, indices[256];
    MPI_T_category_get_num(&categories);
    MPI_T_cvar_get_num(&controls);
    MPI_T_pvar_get_num(&counters);
    CHECK_EQ(MPI_T_category_get_cvars(categories, 256, indices), MPI_T_ERR_INVALID_INDEX);
    for (int i = 0; i < categories; i++) {
        int its_controls, its_counters;
        MPI_T_category_get_info(i, NULL, NULL, NULL, NULL, &its_controls, &its_counters, NULL);
        controls -= its_controls, counters -= its_counters;
    }
    CHECK(controls == 0 && counters == 0);
}

static void exchange(void) {
    static char data[1000];
    int peer = 1 - rank_in(MPI_COMM_WORLD);
    MPI_Sendrecv_replace(data, sizeof data, MPI_CHAR, peer, 0, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Since the tool chose TCP, that is where the bytes go. */
static void counters_count_while_started(void) {
    MPI_T_pvar_session session;
    MPI_T_pvar_handle sent;
    int index, count;
    Count value;
    CHECK_EQ(MPI_T_pvar_get_index("tcp_sent", MPI_T_PVAR_CLASS_TIMER, &index), MPI_T_ERR_INVALID_NAME);
    MPI_T_pvar_get_index("tcp_sent", MPI_T_PVAR_CLASS_AGGREGATE, &index);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &sent, &count);
    exchange();
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    exchange();
    MPI_T_pvar_stop(session, sent);
    exchange();
    MPI_T_pvar_readreset(session, sent, &value);
    CHECK(value >= 1000 && value < 2000);
    MPI_T_pvar_read(session, sent, &value);
    CHECK_EQ(value, 0);
    MPI_T_pvar_session_free(&session);
    CHECK_EQ(MPI_T_pvar_read(session, sent, &value), MPI_T_ERR_INVALID_SESSION);
}

static void on_error(MPI_T_event_instance event, MPI_T_event_registration registration,
                     MPI_T_cb_safety safety, void *code) {
    MPI_Count then, now;
    MPI_T_event_get_timestamp(event, &then);
    MPI_T_source_get_timestamp(0, &now);
    CHECK(then > 0 && then <= now);
    MPI_T_event_read(event, 0, code);
}

static void errors_are_events(void) {
    MPI_T_event_registration registration;
    int index, code = 0, size;
    MPI_T_event_get_index("error", &index);
    MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration);
    MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, &code, on_error);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_size(MPI_COMM_NULL, &size);
    CHECK_EQ(code, MPI_ERR_COMM);
    MPI_T_event_handle_free(registration, NULL, NULL);
    MPI_Type_size(MPI_DATATYPE_NULL, &size);
    CHECK_EQ(code, MPI_ERR_COMM);
}

int main(int argc, char **argv) {
    int provided, count, on = 1;
    CHECK_EQ(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    settings_are_read_and_written();
    strings_are_cut_to_fit();
    MPI_Init(&argc, &argv);
    CHECK_EQ(MPI_T_cvar_write(control("FERRULE_STATS", MPI_INT), &on), MPI_T_ERR_CVAR_SET_NEVER);
    counters_count_while_started();
    errors_are_events();
    MPI_Finalize();
    categories_hold_every_variable();
    CHECK_EQ(MPI_T_finalize(), MPI_SUCCESS);
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    puts("ok");
}
