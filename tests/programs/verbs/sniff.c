/* sniff INTERFACE COMMAND...: runs the command, and describes the RoCE v2 packets over IPv4 that
 * arrive on the interface meanwhile. */
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROCE_PORT = 4791, UDP = 20, TRANSPORT = UDP + 8 };

int main(int argc, char **argv) {
    struct sockaddr_ll link = {AF_PACKET, htons(ETH_P_IP), if_nametoindex(argv[1])};
    struct pollfd tap = {socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0), POLLIN};
    if (bind(tap.fd, (struct sockaddr *)&link, sizeof link)) return perror("bind"), 1;
    pid_t child = fork();
    if (!child) return execvp(argv[2], argv + 2), perror(argv[2]), 1;

    int status, packets = 0, longest = 0, classes[256] = {0};
    while (waitpid(child, &status, WNOHANG) != child) {
        unsigned char packet[TRANSPORT];
        while (poll(&tap, 1, 100) == 1 && recv(tap.fd, packet, sizeof packet, 0) == sizeof packet) {
            if (packet[9] != IPPROTO_UDP || (packet[UDP + 2] << 8 | packet[UDP + 3]) != ROCE_PORT) continue;
            int length = packet[2] << 8 | packet[3];
            packets++, classes[packet[1]]++;
            if (length > longest) longest = length;
        }
    }
    printf("packets=%d longest=%d\n", packets, longest);
    for (int class = 0; class < 256; class++)
        if (classes[class]) printf("traffic_class=%d\n", class);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
