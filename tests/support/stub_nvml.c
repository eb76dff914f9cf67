/* A stand-in for libnvidia-ml. It checks our calls and our handling of errors, not a driver's ways.
 *
 * Each call looks its answer up in the file $STUB_NVML, which may change at any time. A line is
 * `DEVICE.QUERY VALUE...`, where DEVICE is `all`, a GPU's index, or 100 * (index + 1) + slot for a
 * MIG slice. The value `!N` returns error N, `!hang` never returns and `!crash` aborts.
 * `DEVICE.error` answers every query. A query with no line is not supported.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, UNINITIALIZED = 1, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
enum { VERSION_MISMATCH = 18, ALL = -1, MIB = 1 << 20 };
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 used; unsigned gpu_instance, compute_instance; } Process;
typedef struct { unsigned id, status; double value; char *names[3]; } Metric;
typedef struct { double graphics, sm; } Sample;
typedef struct { unsigned version, count; Sample *earlier, *later; Metric metrics[]; } Metrics;

static char script[1 << 16] = "\n", *answer;
static long session = -1, has_loaded_old;

static void load(void) {
    int file = open(getenv("STUB_NVML"), O_RDONLY);
    ssize_t size = read(file, script + 1, sizeof script - 2);
    script[1 + (size > 0 ? size : 0)] = 0;
    close(file);
}

static int find(long device, const char *query) {
    char key[64];
    if (device == ALL) sprintf(key, "\nall.%s ", query); else sprintf(key, "\n%ld.%s ", device, query);
    if (!(answer = strstr(script, key))) return NOT_SUPPORTED;
    answer += strlen(key);
    if (!strncmp(answer, "!crash", 6)) abort();
    while (!strncmp(answer, "!hang", 5)) pause();
    return *answer == '!' ? atoi(answer + 1) : OK;
}

static u64 number(void) { return strtoull(answer, &answer, 10); }
static long restarts(void) { return find(ALL, "restarts") ? 0 : (long)number(); }

static int ask(long device, const char *query) {
    int status;
    if ((status = find(ALL, "error")) != NOT_SUPPORTED) return status;
    if (has_loaded_old && !find(ALL, "upgraded")) return VERSION_MISMATCH;
    if (session != restarts()) return UNINITIALIZED;
    if ((status = find(device, "error")) != NOT_SUPPORTED) return status;
    return find(device, query);
}

#define ASK(device, query) do { int status = ask(device, query); if (status) return status; } while (0)
#define DEVICE(handle) ((intptr_t)(handle) - 1)
#define GETTER(name, query, type) \
    int name(void *handle, type *out) { ASK(DEVICE(handle), query); *out = number(); return OK; }
#define TEXT(name, query) int name(void *handle, char *out, unsigned size) { \
    ASK(DEVICE(handle), query); \
    snprintf(out, size, "%.*s", (int)strcspn(answer, "\n"), answer); return OK; }

int nvmlInitWithFlags(unsigned flags) {
    load();
    session = restarts();
    has_loaded_old |= find(ALL, "upgraded");
    ASK(ALL, "count");
    return OK;
}
int nvmlShutdown(void) { session = -1; return OK; }
/* A round of readings starts here, so one round never mixes two versions of the file. */
int nvmlDeviceGetCount_v2(unsigned *out) { load(); ASK(ALL, "count"); *out = number(); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *out) {
    ASK(index, "uuid"); *out = index + 1; return OK;
}
TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
GETTER(nvmlDeviceGetMinorNumber, "minor", unsigned)
GETTER(nvmlDeviceGetPowerUsage, "power_mw", unsigned)
GETTER(nvmlDeviceGetTotalEnergyConsumption, "energy_mj", u64)
GETTER(nvmlDeviceGetGpuInstanceId, "instance", unsigned)
GETTER(nvmlDeviceGetMaxMigDeviceCount, "mig_slots", unsigned)

int nvmlDeviceGetUtilizationRates(void *handle, unsigned out[2]) {
    ASK(DEVICE(handle), "util"); out[0] = number(); out[1] = number(); return OK;
}
int nvmlDeviceGetMemoryInfo(void *handle, u64 out[3]) {
    ASK(DEVICE(handle), "memory_mib");
    out[0] = number() * MIB; out[2] = number() * MIB; out[2] += number() * MIB;
    out[1] = out[0] - out[2];
    return OK;
}
int nvmlDeviceGetMemoryInfo_v2(void *handle, u64 out[5]) {
    if (*(unsigned *)out != 0x02000028) return 2;
    if (!find(ALL, "old_driver")) return 13;
    ASK(DEVICE(handle), "memory_mib");
    out[1] = number() * MIB; out[2] = number() * MIB; out[4] = number() * MIB;
    out[3] = out[1] - out[2] - out[4];
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *handle, unsigned *count, Process *out) {
    ASK(DEVICE(handle), "processes");
    unsigned listed = number(), room = *count;
    if ((*count = listed) > room) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < listed; i++) {
        unsigned pid = number();
        u64 mib = number();
        out[i] = (Process){pid, mib == (u64)-1 ? mib : mib * MIB, -1, -1};
    }
    return OK;
}
int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    ASK(DEVICE(handle), "mig_slots"); *current = *pending = 1; return OK;
}
int nvmlDeviceGetMigDeviceHandleByIndex(void *handle, unsigned slot, intptr_t *out) {
    long slice = 100 * (DEVICE(handle) + 1) + slot;
    *out = slice + 1;
    return find(slice, "instance") ? NOT_FOUND : OK;
}

int nvmlGpmQueryDeviceSupport(void *handle, unsigned out[2]) {
    out[1] = !find(DEVICE(handle), "activity"); return OK;
}
int nvmlGpmSampleAlloc(Sample **out) { *out = calloc(1, sizeof(Sample)); return OK; }
int nvmlGpmSampleFree(Sample *sample) { free(sample); return OK; }
static int take(long device, const char *query, Sample *out) {
    ASK(device, query); out->graphics = number(); out->sm = number(); return OK;
}
int nvmlGpmSampleGet(void *handle, Sample *out) { return take(DEVICE(handle), "activity", out); }
int nvmlGpmMigSampleGet(void *handle, unsigned instance, Sample *out) {
    char query[32];
    sprintf(query, "activity_%u", instance);
    return take(DEVICE(handle), query, out);
}
int nvmlGpmMetricsGet(Metrics *request) {
    if (request->version != 1 || !request->earlier || request->earlier == request->later) return 2;
    for (Metric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        metric->status = metric->id == 1 || metric->id == 2 ? OK : NOT_SUPPORTED;
        metric->value = metric->id == 1 ? request->later->graphics : request->later->sm;
    }
    return OK;
}
