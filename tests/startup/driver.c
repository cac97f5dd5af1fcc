/* Stands in for libcuda.so.1 with GPUs that environment variables describe. */
#include <stdlib.h>
#include <string.h>

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static int init(unsigned flags) { return setting("FAKE_INIT_STATUS", 0); }
static int version(int *answer) { *answer = setting("FAKE_DRIVER_CUDA", 13000); return 0; }
static int count(int *answer) { *answer = setting("FAKE_GPUS", 1); return 0; }
static int device(int *answer, int index) { *answer = index; return 0; }
static int name(char *answer, int size, int device) { strncpy(answer, "Test GPU", size); return 0; }
static int memory(size_t *answer, int device) { *answer = (size_t)16 << 30; return 0; }

static int attribute(int *answer, int which, int device) {
    enum { COMPUTE_MODE = 20, MAJOR = 75, MINOR = 76 };
    int sm = device == 2 ? 89 : setting("FAKE_SM", 86);
    *answer = which == MAJOR ? sm / 10 : which == MINOR ? sm % 10 : which == COMPUTE_MODE ? setting("FAKE_MODE", 0) : 0;
    return 0;
}

int cuGetProcAddress_v2(const char *symbol, void **function, int cuda, unsigned long flags, int *status) {
    const struct { const char *symbol; void *function; } known[] = {
        {"cuInit", init}, {"cuDriverGetVersion", version}, {"cuDeviceGetCount", count}, {"cuDeviceGet", device},
        {"cuDeviceGetName", name}, {"cuDeviceTotalMem", memory}, {"cuDeviceGetAttribute", attribute},
    };
    *function = NULL;
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(symbol, known[i].symbol)) *function = known[i].function;
    return 0;
}
