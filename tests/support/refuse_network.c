/* Preloaded into a process, it refuses every name look-up and every IP connection or datagram
   before it is made, and notes each in the file that $NETWORK_ATTEMPTS names. */
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static void note(const char *call, const char *detail) {
    FILE *attempts = fopen(getenv("NETWORK_ATTEMPTS"), "a");
    fprintf(attempts, "%s %s\n", call, detail ? detail : "");
    fclose(attempts);
}

static int is_refused(const char *call, const struct sockaddr *to) {
    if (!to || (to->sa_family != AF_INET && to->sa_family != AF_INET6)) return 0;
    note(call, NULL);
    errno = ENETUNREACH;
    return 1;
}

#ifndef RTLD_NEXT /* _GNU_SOURCE would give it, but also changes the types of these calls */
#define RTLD_NEXT ((void *)-1)
#endif
#define NEXT(call) ((__typeof__(&call))dlsym(RTLD_NEXT, #call))

int connect(int socket, const struct sockaddr *to, socklen_t length) {
    return is_refused("connect", to) ? -1 : NEXT(connect)(socket, to, length);
}

ssize_t sendto(int socket, const void *data, size_t size, int flags, const struct sockaddr *to,
               socklen_t length) {
    return is_refused("sendto", to) ? -1 : NEXT(sendto)(socket, data, size, flags, to, length);
}

ssize_t sendmsg(int socket, const struct msghdr *message, int flags) {
    return is_refused("sendmsg", message->msg_name) ? -1 : NEXT(sendmsg)(socket, message, flags);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    note("getaddrinfo", name);
    return EAI_FAIL;
}
