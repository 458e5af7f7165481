/* Finding the devices of all platforms, choosing one, and putting the driver's errors in words. */
#include "opencl.h"

#include <ctype.h>
#include <string.h>

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

struct list {
    struct hardware devices[MAX_DEVICES];
    int count;
};

th_status check(cl_int code, const char *action, th_error *error)
{
    if (code == CL_SUCCESS)
        return TH_OK;
    bool is_short = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_RESOURCES ||
                    code == CL_OUT_OF_HOST_MEMORY;
    return th_fail(error, TH_FAILED, "opencl: cannot %s (error %d of CL/cl.h); %s", action, code,
                   is_short ? "the driver is short of memory: lower micro_batch_size or "
                              "opencl.memory_gib, or stop other programs that use the device"
                            : "update the driver, or choose another opencl.device");
}

#define QUERY(id, what, value) (clGetDeviceInfo(id, what, sizeof(value), &(value), NULL) == 0)

/* Whether the device answers, and can be used. */
static bool examine(cl_platform_id platform, cl_device_id id, struct hardware *hardware)
{
    char name[1024];
    cl_bool available, compiles;
    cl_device_type type;
    cl_device_fp_config arithmetic;
    cl_ulong memory, allocation, local;
    size_t group, extents[16];
    if (!(QUERY(id, CL_DEVICE_NAME, name) && QUERY(id, CL_DEVICE_TYPE, type) &&
          QUERY(id, CL_DEVICE_AVAILABLE, available) &&
          QUERY(id, CL_DEVICE_COMPILER_AVAILABLE, compiles) &&
          QUERY(id, CL_DEVICE_SINGLE_FP_CONFIG, arithmetic) &&
          QUERY(id, CL_DEVICE_GLOBAL_MEM_SIZE, memory) &&
          QUERY(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, allocation) &&
          QUERY(id, CL_DEVICE_LOCAL_MEM_SIZE, local) &&
          QUERY(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, group) &&
          QUERY(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, extents)))
        return false;
    *hardware = (struct hardware){
        .id = id,
        .platform = platform,
        .info.memory_bytes = (int64_t)memory,
        .type = type,
        .rounds_correctly = arithmetic & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
        .allocation_bytes = (int64_t)allocation,
        .local_bytes = (int64_t)local,
        .group_size = th_min((int64_t)group, (int64_t)extents[0]),
    };
    snprintf(hardware->info.name, sizeof hardware->info.name, "%.127s", name);
    return available && compiles;
}

static void add_platform(struct list *list, cl_platform_id platform)
{
    cl_device_id ids[MAX_DEVICES];
    cl_uint count;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count) != CL_SUCCESS)
        return;
    for (int i = 0; i < th_min(count, MAX_DEVICES) && list->count < MAX_DEVICES; i++)
        list->count += examine(platform, ids[i], &list->devices[list->count]);
}

static th_status find_devices(struct list *list, th_error *error)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count;
    list->count = 0;
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS || count == 0)
        return th_fail(error, TH_UNAVAILABLE,
                       "there is no OpenCL platform; install your GPU's OpenCL driver, or "
                       "pocl-opencl-icd to run on the processor");
    for (int i = 0; i < th_min(count, MAX_PLATFORMS); i++)
        add_platform(list, platforms[i]);
    if (list->count == 0)
        return th_fail(error, TH_UNAVAILABLE,
                       "no OpenCL platform has a usable device; check that the driver is for "
                       "your GPU, and that you may open /dev/dri (the render group)");
    return TH_OK;
}

th_status list_devices(th_device_info *devices, int capacity, int *count, th_error *error)
{
    struct list list;
    TH_TRY(find_devices(&list, error));
    for (*count = 0; *count < th_min(list.count, capacity); ++*count)
        devices[*count] = list.devices[*count].info;
    return TH_OK;
}

static bool contains_in_any_case(const char *name, const char *part)
{
    for (size_t length = strlen(part); strlen(name) >= length; name++) {
        size_t i = 0;
        while (i < length && tolower((unsigned char)name[i]) == tolower((unsigned char)part[i]))
            i++;
        if (i == length)
            return true;
    }
    return false;
}

static bool is_wanted(const th_config *key, int number, const struct hardware *hardware)
{
    if (!key)
        return hardware->type & CL_DEVICE_TYPE_GPU;
    return key->type == TH_INTEGER ? key->integer == number
                                   : contains_in_any_case(hardware->info.name, key->text);
}

th_status choose_device(const th_config *params, struct hardware *chosen, th_error *error)
{
    struct list list;
    TH_TRY(find_devices(&list, error));
    const th_config *key = th_config_get(params, "device");
    int number = 0;
    while (number < list.count && !is_wanted(key, number, &list.devices[number]))
        number++;
    if (number < list.count || !key) {
        *chosen = list.devices[number < list.count ? number : 0];
        return TH_OK;
    }
    th_config_fail(
        error, params, "device",
        "there is no device %s; give the number, or part of the name, of one of these:", key->text);
    for (int i = 0; i < list.count; i++)
        th_fail(error, TH_BAD_INPUT, "  device %d: %s", i, list.devices[i].info.name);
    return TH_BAD_INPUT;
}
