/* What the SDK reads from disk: safetensors, JSON, hashes, and the limits of cgroups. */
#include "unit.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <libgen.h>
#include <trainhost/json.h>
#include <trainhost/safetensors.h>
#include <trainhost/system.h>
#include <unistd.h>

static char folder[] = "/tmp/trainhost-test-XXXXXX";

static th_path put(const char *name, const void *data, size_t bytes)
{
    th_error error = {0};
    th_path path = th_path_of("%s/%s", folder, name), parent = path;
    require_ok(th_make_folder(dirname(parent.text), &error), error);
    FILE *file = fopen(path.text, "w");
    require(file, "cannot create %s", path.text);
    fwrite(data, 1, bytes, file);
    fclose(file);
    return path;
}

static void put_text(const char *name, const char *text)
{
    put(name, text, strlen(text));
}

TEST(a_remembered_hash_does_not_outlive_an_edit_that_keeps_size_and_time)
{
    static char data[3 << 20];
    th_error error = {0};
    uint64_t first, again, edited;
    struct stat about;
    setenv("XDG_CACHE_HOME", th_path_of("%s/cache", folder).text, 1);
    th_path path = put("large", data, sizeof data);
    sleep(3); /* a fresh file is not remembered */
    require_ok(th_hash_file(path.text, &first, &error), error);
    assert_true(th_is_folder(th_cache_folder("hashes").text));
    require_ok(th_hash_file(path.text, &again, &error), error);
    assert_true(first == again);

    assert_int_equal(stat(path.text, &about), 0);
    data[sizeof data - 1] = 1;
    put("large", data, sizeof data);
    utimensat(AT_FDCWD, path.text, (struct timespec[]){about.st_atim, about.st_mtim}, 0);
    require_ok(th_hash_file(path.text, &edited, &error), error);
    assert_true(edited != first);
}

TEST(the_tightest_limit_above_a_cgroup_counts)
{
    put_text("v2/proc/self/cgroup", "0::/pod/job\n");
    put_text("v2/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    put_text("v2/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    put_text("v2/sys/fs/cgroup/pod/memory.max", "5000000000\n");
    put_text("v2/sys/fs/cgroup/pod/job/memory.max", "6000000000\n");
    assert_int_equal(th_cgroup_cores(th_path_of("%s/v2", folder).text), 3);
    assert_int_equal(th_cgroup_memory(th_path_of("%s/v2", folder).text), 5000000000);
}

TEST(a_version_1_container_sees_its_limit_at_the_top)
{
    put_text("v1/proc/self/cgroup", "4:memory:/docker/x\n3:cpuset:/\n2:cpu,cpuacct:/docker/x\n");
    put_text("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    put_text("v1/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    assert_int_equal(th_cgroup_cores(th_path_of("%s/v1", folder).text), 1);
    assert_int_equal(th_cgroup_memory(th_path_of("%s/v1", folder).text), 0);
    put_text("v1/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(th_cgroup_cores(th_path_of("%s/v1", folder).text), 0);
}

static char *sound_safetensors(size_t *length)
{
    th_stored_tensor tensors[] = {{"b", "F32", TH_SHAPE(2, 3), 0, 24},
                                  {"a", "U8", TH_SHAPE(5), 24, 5},
                                  {"c", "NF4", TH_SHAPE(3, 7), 29, sizeof(th_nf4_block)}};
    th_safetensors content = {3, 1, tensors, &(th_metadata){"key", "a \"value\""}};
    th_error error = {0};
    char *bytes;
    FILE *stream = open_memstream(&bytes, length);
    require_ok(th_safetensors_write_header(&content, stream, &error), error);
    fprintf(stream, "%24sbytes%*s", "", (int)sizeof(th_nf4_block), "");
    fclose(stream);
    return bytes;
}

TEST(safetensors_read_back)
{
    size_t length;
    char *bytes = sound_safetensors(&length), data[4] = "";
    th_safetensors file;
    th_error error = {0};
    require_ok(th_safetensors_open(&file, put("sound", bytes, length).text, &error), error);
    assert_string_equal(th_safetensors_metadata(&file, "key"), "a \"value\"");
    require_ok(th_safetensors_read(&file, th_safetensors_find(&file, "a"), 2, 3, data, &error),
               error);
    assert_string_equal(data, "tes");
    th_safetensors_close(&file);
    free(bytes);
}

TEST(any_range_of_a_quantized_tensor_reads_as_its_values)
{
    enum { ROWS = 1001, COLUMNS = 37, COUNT = ROWS * COLUMNS };
    static float values[COUNT], blocks[COUNT], got[COUNT];
    for (uint32_t seed = 0; seed < 20; seed++) {
        struct dice dice = {seed};
        th_type type = seed % 2 ? TH_Q8 : TH_NF4;
        for (int i = 0; i < COUNT; i++)
            values[i] = sinf((float)((int)seed + i));
        th_from_floats(type, values, COUNT, blocks);
        th_to_floats(type, blocks, COUNT, values);
        th_stored_tensor tensor = {"w", seed % 2 ? "Q8" : "NF4", TH_SHAPE(ROWS, COLUMNS), 0,
                                   th_bytes_of(type, COUNT)};
        th_error error = {0};
        char *bytes;
        size_t length;
        FILE *stream = open_memstream(&bytes, &length);
        require_ok(th_safetensors_write_header(&(th_safetensors){1, 0, &tensor}, stream, &error),
                   error);
        fwrite(blocks, 1, (size_t)tensor.bytes, stream);
        fclose(stream);

        th_safetensors file;
        require_ok(th_safetensors_open(&file, put("quantized", bytes, length).text, &error), error);
        assert_int_equal(file.metadata_count, 0);
        assert_string_equal(file.tensors->type, tensor.type);
        assert_true(th_same_shape(file.tensors->shape, tensor.shape));
        int first = roll(&dice, COUNT),
            count = seed < 4 ? COUNT - first : roll(&dice, COUNT - first);
        require_ok(th_safetensors_read_floats(&file, file.tensors, first, count, got, &error),
                   error);
        assert_memory_equal(got, values + first, (size_t)count * sizeof *got);
        th_safetensors_close(&file);
        free(bytes);
    }
}

TEST(mangled_safetensors_are_refused_or_lie_within_the_file)
{
    for (uint32_t seed = 0; seed < 2000; seed++) {
        struct dice dice = {seed};
        size_t length;
        char *bytes = sound_safetensors(&length), data[256];
        int place = roll(&dice, (int)length);
        bool cut = seed % 4 == 0;
        bytes[place] =
            (char)(seed % 2 ? bytes[place] ^ 1 << roll(&dice, 8) : '0' + roll(&dice, 10));
        th_safetensors file;
        th_error error = {0};
        th_status status = th_safetensors_open(
            &file, put("mangled", bytes, cut ? (size_t)place : length).text, &error);
        assert_true(status == TH_DAMAGED || (status == TH_OK && !cut));
        for (int i = 0; status == TH_OK && i < file.tensor_count; i++) {
            const th_stored_tensor *tensor = &file.tensors[i];
            require_ok(th_safetensors_read(&file, tensor, 0, tensor->bytes, data, &error), error);
            if (strcmp(tensor->type, "NF4") == 0)
                assert_int_equal(th_bytes_of(TH_NF4, th_elements(tensor->shape)), tensor->bytes);
        }
        th_safetensors_close(&file);
        free(bytes);
    }
}

static int allocations_left;

static void *fail_one_allocation(size_t bytes)
{
    if (allocations_left-- != 0)
        return malloc(bytes);
    errno = ENOMEM;
    return NULL;
}

static void a_failed_allocation_drops_no_character_of_json(void **unused)
{
    (void)unused;
    static const char text[] = "\"long enough that Jansson's buffer must grow twice\"";
    json_set_alloc_funcs(fail_one_allocation, free);
    for (int nth = 0; nth < 8; nth++) {
        allocations_left = nth;
        json_t *value = th_json_parse(text, strlen(text), JSON_DECODE_ANY, NULL);
        require(json_string_length(value) == strlen(text) - 2, "allocation %d", nth);
        json_decref(value);
    }
    json_set_alloc_funcs(malloc, free);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    (void)about, (void)kind, (void)walk;
    return remove(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_remembered_hash_does_not_outlive_an_edit_that_keeps_size_and_time),
        cmocka_unit_test(the_tightest_limit_above_a_cgroup_counts),
        cmocka_unit_test(a_version_1_container_sees_its_limit_at_the_top),
        cmocka_unit_test(a_failed_allocation_drops_no_character_of_json),
        cmocka_unit_test(safetensors_read_back),
        cmocka_unit_test(any_range_of_a_quantized_tensor_reads_as_its_values),
        cmocka_unit_test(mangled_safetensors_are_refused_or_lie_within_the_file),
    };
    if (!mkdtemp(folder))
        return 1;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0 || failed;
}
