/* Stands in for NVIDIA's driver: two L4 cards (7.0 with VOLTA), and the version in CUDA_VERSION. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = atoi(getenv("CUDA_VERSION")); return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *card, int index) { *card = index; return 0; }
int cuDeviceGetName(char *name, int size, int card) { snprintf(name, size, "NVIDIA L4"); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int card) { memset(uuid, card, 16); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { *bytes = (size_t)22478 << 20; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int card) {
    *value = attribute == 75 ? (getenv("VOLTA") ? 7 : 8) : (getenv("VOLTA") ? 0 : 9);
    return 0;
}
