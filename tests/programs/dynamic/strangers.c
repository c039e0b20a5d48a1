/* Three launches: the hub meets each spoke, and the spokes then talk without having met.
 * usage: strangers hub|left|right */
#include "dynamic.h"

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm world = MPI_COMM_WORLD, inter, side, bridge = MPI_COMM_NULL, all;
    MPI_Init(&argc, &argv);
    return_errors();
    int ranks = size_of(world), is_hub = strcmp(argv[1], "hub") == 0, is_right = strcmp(argv[1], "right") == 0;

    MPI_Comm with[2] = {MPI_COMM_NULL, MPI_COMM_NULL};
    for (int spoke = 0; spoke < 2; spoke++) {
        const char *name = spoke ? "right" : "left";
        if (!is_hub && spoke != is_right) continue;
        if (is_hub && rank_in(world) == 0) open_by_name(name, port);
        inter = is_hub ? accept_at(port, world) : connect_by_name(name, world);
        MPI_Intercomm_merge(inter, !is_hub, &with[spoke]);
    }

    side = is_right ? world : with[0];
    bridge = with[1];
    CHECK_CLASS(MPI_Intercomm_create(side, 0, bridge, is_right ? 0 : ranks, 7, &inter), MPI_SUCCESS);
    MPI_Intercomm_merge(inter, is_right, &all);
    CHECK_EQ(size_of(all), 3 * ranks);
    talk_to_all(all);
    return MPI_Finalize();
}
