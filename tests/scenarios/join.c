/* usage: join server|client port|name RANKS ADDRESS
 * Joins two separately launched jobs of RANKS ranks each and communicates across them.
 * The server writes an address to the file ADDRESS; the client is given that address itself.
 * The address is the port name ("port") or a service name it is published under ("name"). */
#include "scenario.h"

enum { SERVER_BASE = 100, CLIENT_BASE = 2000, FIRST_TAG = 40 };
static const char SERVICE[] = "join-scenario";

/* The sum of base + rank over one side. */
static int side_sum(int base, int ranks) { return base * ranks + ranks * (ranks - 1) / 2; }

static void write_line(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    CHECK(file != NULL);
    fprintf(file, "%s\n", text);
    CHECK(fclose(file) == 0);
}

static MPI_Comm accept_client(int by_name, const char *address_file) {
    char port[MPI_MAX_PORT_NAME] = "";
    int is_root = rank_in(MPI_COMM_WORLD) == 0;
    MPI_Comm inter;
    if (is_root) {
        MPI_Open_port(MPI_INFO_NULL, port);
        if (by_name) MPI_Publish_name(SERVICE, MPI_INFO_NULL, port);
        write_line(address_file, by_name ? SERVICE : port);
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    if (is_root) {
        if (by_name) MPI_Unpublish_name(SERVICE, MPI_INFO_NULL, port);
        MPI_Close_port(port);
    }
    return inter;
}

static MPI_Comm connect_to_server(int by_name, const char *address) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm inter;
    if (by_name && rank_in(MPI_COMM_WORLD) == 0) MPI_Lookup_name(address, MPI_INFO_NULL, port);
    MPI_Comm_connect(by_name ? port : address, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter);
    return inter;
}

/* Each client rank sends no bytes to the mirror-image server rank, which uses wildcards. */
static void pass_empty_message(MPI_Comm inter, int is_server) {
    int rank = rank_in(inter), partner = size_of(inter) - 1 - rank, count;
    char room[16];
    MPI_Status status;
    if (!is_server) {
        MPI_Send(NULL, 0, MPI_BYTE, partner, FIRST_TAG + rank, inter);
        return;
    }
    MPI_Recv(room, sizeof room, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(count == 0);
    CHECK(status.MPI_SOURCE == partner);
    CHECK(status.MPI_TAG == FIRST_TAG + partner);
}

static void reduce_across_and_merged(MPI_Comm inter, int is_server) {
    int rank = rank_in(inter), ranks = size_of(inter);
    int value = (is_server ? SERVER_BASE : CLIENT_BASE) + rank;
    int servers = side_sum(SERVER_BASE, ranks), clients = side_sum(CLIENT_BASE, ranks);
    MPI_Comm merged;
    CHECK(sum_over(inter, value) == (is_server ? clients : servers));
    MPI_Intercomm_merge(inter, !is_server, &merged);
    CHECK(rank_in(merged) == (is_server ? rank : ranks + rank));
    CHECK(sum_over(merged, value) == servers + clients);
    MPI_Comm_free(&merged);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    CHECK(argc == 5);
    int is_server = strcmp(argv[1], "server") == 0;
    int by_name = strcmp(argv[2], "name") == 0;
    int ranks = atoi(argv[3]);
    CHECK(size_of(MPI_COMM_WORLD) == ranks);

    MPI_Comm inter = is_server ? accept_client(by_name, argv[4]) : connect_to_server(by_name, argv[4]);
    CHECK(remote_size_of(inter) == ranks);
    if (ranks > 1) pass_empty_message(inter, is_server);
    reduce_across_and_merged(inter, is_server);
    MPI_Comm_disconnect(&inter);
    CHECK(inter == MPI_COMM_NULL);
    return finish();
}
