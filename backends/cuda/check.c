/* The check on first use. Its verdict is kept in a file for each combination of GPU, driver and
 * libraries: a line that names those, and then one for each case that failed. */
#include "cases.h"
#include "device.h"
#include "libraries.h"

#include <stdlib.h>
#include <string.h>
#include <trainhost/files.h>
#include <trainhost/random.h>

/* 0 if it will not be used. */
static size_t cudnn_version(const th_device *d)
{
#if HAVE_CUDNN
    struct cudnn library;
    if (d->choices.cudnn && open_cudnn(&library, &(th_error){0}) == TH_OK)
        return library.cudnnGetVersion();
#endif
    (void)d;
    return 0;
}

/* The runtime knows only which CUDA the driver is for. */
static th_text driver_version(void)
{
    int cuda = 0;
    char release[32] = "";
    cudaDriverGetVersion(&cuda);
    FILE *file = fopen("/sys/module/nvidia/version", "r");
    if (file && !fgets(release, sizeof release, file))
        release[0] = '\0';
    if (file)
        fclose(file);
    th_text version;
    snprintf(version.text, sizeof version.text, "%d/%.*s", cuda, (int)strcspn(release, "\n"),
             release);
    return version;
}

/* Two builds of one version may have different kernels to test. */
static uint32_t hash_of_cases(void)
{
    uint32_t hash = 0;
    for (const struct check_case *c = check_cases; c->name; c++)
        hash ^= th_random_stream(c->name);
    return hash;
}

static th_status identify(const th_device *d, th_path *identity, th_error *error)
{
    struct cublaslt lt;
    TH_TRY(open_cublaslt(&lt, error));
    *identity = th_path_of(
        "trainhost %s, cases %08x, %s, sm_%d, driver %s, CUDA %d, cuBLASLt %zu, cuDNN %zu%s%s\n",
        th_version(), hash_of_cases(), d->gpu.info.name, d->gpu.architecture, driver_version().text,
        CUDART_VERSION, lt.cublasLtGetVersion(), cudnn_version(d), d->choices.tf32 ? ", TF32" : "",
        d->choices.epilogues ? ", epilogues" : "");
    return TH_OK;
}

static th_path verdict_file(const char *identity)
{
    return th_path_of("%s/%08x.txt", th_cache_folder("cuda").text, th_random_stream(identity));
}

static void do_without(th_device *d, const struct check_case *c, const char *why)
{
    bool optional = c->uses_cudnn || c->uses_epilogues || c->uses_merges || c->uses_flash;
    d->host->log(TH_WARNING, "%s failed its check on %s (%s), so %s, which is slower", c->name,
                 d->gpu.info.name, why,
                 c->uses_merges          ? "each layer has its own"
                 : c->uses_rope_in_flash ? "RoPE has a kernel of its own"
                 : c->uses_flash         ? "our attention runs without tensor cores"
                 : optional              ? "our own kernels run"
                                         : "it is lowered to primitives");
    d->choices.cudnn &= !c->uses_cudnn || c->uses_merges;
    d->choices.epilogues &= !c->uses_epilogues;
    d->choices.merges &= !c->uses_merges;
    d->choices.no_flash |= c->uses_flash && !c->uses_rope_in_flash;
    d->choices.no_rope_in_flash |= c->uses_rope_in_flash;
    for (int i = 0; !optional && i < TH_COUNT(c->ops) && c->ops[i]; i++)
        d->choices.lowered[c->ops[i]] = true;
}

static bool recall(th_device *d, const char *identity)
{
    th_arena arena = {0};
    th_path path = verdict_file(identity);
    const char *text;
    int64_t bytes;
    bool known = th_read_file(&arena, path.text, &text, &bytes, &(th_error){0}) == TH_OK &&
                 strncmp(text, identity, strlen(identity)) == 0;
    for (const struct check_case *c = check_cases; known && c->name; c++)
        if (c->ops[0] && strstr(text, th_path_of("\n%s\n", c->name).text))
            do_without(d, c, th_path_of("as %s records", path.text).text);
    th_arena_free(&arena);
    return known;
}

/* A cache that cannot be written costs only the check's time, next time. */
static void remember(const char *identity, const char *failures)
{
    th_path folder = th_cache_folder("cuda");
    th_error ignored = {0};
    th_draft draft;
    if (!folder.text[0] || th_make_folder(folder.text, &ignored) != TH_OK ||
        th_draft_open(&draft, verdict_file(identity).text, &ignored) != TH_OK)
        return;
    fprintf(draft.stream, "%s%s", identity, failures);
    th_draft_commit(&draft, &ignored);
}

static th_status run_cases(th_device *d, const char *identity, th_error *error)
{
    th_path failures = {""};
    remove(verdict_file(identity).text); /* or an old pass would outlive a failure */
    bool settled = true;                 /* a case that could not run may do so another time */
    for (const struct check_case *c = check_cases; c->name; c++) {
        if ((c->uses_cudnn && cudnn_version(d) == 0) ||
            (c->uses_epilogues && !d->choices.epilogues) ||
            (c->uses_flash && !c->probe && d->choices.no_flash))
            continue;
        th_text wrong;
        th_status status =
            c->probe ? run_probe(c->probe, &wrong, error) : run_case(d, c, &wrong, error);
        if (status == TH_OK && !wrong.text[0]) {
            d->host->log(TH_VERBOSE, "%s passed its check", c->name);
            continue;
        }
        if (!c->ops[0] && status != TH_OK)
            return status;
        if (!c->ops[0])
            return th_fail(error, TH_UNAVAILABLE,
                           "%s gives wrong results for %s (%s); try another driver or GPU, and see "
                           "trainhost-conformance for the details",
                           d->gpu.info.name, c->name, wrong.text);
        do_without(d, c, status == TH_OK ? wrong.text : error->message);
        failures = th_path_of("%s%s\n", failures.text, c->name);
        settled &= status == TH_OK;
        th_error_clear(error);
    }
    if (settled && d->host->group()->local_rank == 0)
        remember(identity, failures.text);
    return TH_OK;
}

th_status check_gpu(th_device *d, th_error *error)
{
    if (th_config_is(d->params, "check", "never"))
        return TH_OK;
    th_path identity;
    TH_TRY(identify(d, &identity, error));
    if (th_config_is(d->params, "check", "auto") && recall(d, identity.text))
        return TH_OK;
    d->host->log(TH_INFO, "Checking the kernels on %s against the reference", d->gpu.info.name);
    return run_cases(d, identity.text, error);
}
