/* A reporter: copies each checkpoint to a second folder, such as one on another disk. A copy
 * appears whole or not at all, and none is deleted. Without runconfig.backup_dir it does nothing.
 *
 *     cc -O2 -shared -fPIC -o reporter-backup.so backup.c $(pkg-config --cflags --libs trainhost)
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <trainhost/files.h>
#include <trainhost/reporter.h>

static const th_key keys[] = {
    {"backup_dir", TH_STRING, .help = "A second folder that each checkpoint is copied to."},
    {0},
};

struct th_reporter {
    const th_host *host;
    const char *model_dir, *backup_dir; /* the second is null if there is nothing to do */
};

static bool same_folder(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* Makes the folder now, so that a wrong path does not end the run hours in. */
static th_status open_reporter(const th_host *host, const th_run_info *run, th_reporter **reporter,
                               th_error *error)
{
    const th_config *params = th_config_get(run->params, "runconfig");
    const char *folder = run->trains ? th_config_string(params, "backup_dir") : NULL;
    if (folder && same_folder(folder, run->model_dir))
        return th_config_fail(error, params, "backup_dir", "is model_dir; name another folder");
    if (folder)
        TH_TRY(th_make_folder(folder, error));
    if (!(*reporter = malloc(sizeof **reporter)))
        return th_out_of_memory(error);
    **reporter = (th_reporter){host, run->model_dir, folder};
    return TH_OK;
}

static th_status close_reporter(th_reporter *reporter, th_error *error)
{
    (void)error;
    free(reporter);
    return TH_OK;
}

static th_status write_copy(FILE *source, const char *from, const char *to, th_error *error)
{
    th_draft draft;
    TH_TRY(th_draft_open(&draft, to, error));
    char block[1 << 16];
    while (!feof(source) && !ferror(source) && !ferror(draft.stream))
        fwrite(block, 1, fread(block, 1, sizeof block, source), draft.stream);
    if (!ferror(source))
        return th_draft_commit(&draft, error);
    th_fail_errno(error, TH_FAILED, from, "read");
    th_draft_discard(&draft);
    return TH_FAILED;
}

static th_status copy_file(const th_reporter *r, const char *name, th_error *error)
{
    th_path from = th_path_of("%s/%s", r->model_dir, name);
    th_path to = th_path_of("%s/%s", r->backup_dir, name);
    FILE *source = fopen(from.text, "rb");
    if (!source)
        return th_fail_errno(error, TH_FAILED, from.text, "open");
    th_status status = write_copy(source, from.text, to.text, error);
    fclose(source);
    if (status == TH_OK)
        r->host->log(TH_INFO, "Backed up to %s", to.text);
    return status;
}

/* Under LoRA, checkpoints share a file of frozen weights. Its name follows from its content, so it
 * needs copying only once. */
static th_status copy_frozen_weights(const th_reporter *r, th_error *error)
{
    th_arena arena = {0};
    const char **names;
    int count;
    th_status status = th_list_folder(&arena, r->model_dir, &names, &count, error);
    for (int i = 0; status == TH_OK && i < count; i++)
        if (strncmp(names[i], "frozen_", strlen("frozen_")) == 0 && !strstr(names[i], ".tmp") &&
            !th_path_exists(th_path_of("%s/%s", r->backup_dir, names[i]).text))
            status = copy_file(r, names[i], error);
    th_arena_free(&arena);
    return status;
}

static th_status on_checkpoint(th_reporter *r, const char *path, int64_t step, th_error *error)
{
    (void)step;
    if (!r->backup_dir)
        return TH_OK;
    TH_TRY(copy_frozen_weights(r, error));
    return copy_file(r, strrchr(path, '/') + 1, error);
}

const th_plugin *trainhost_plugin(void)
{
    static const th_reporter_table table = {
        {TH_PLUGIN_HEADER(th_reporter_table, TH_PLUGIN_REPORTER), .name = "backup",
         .summary = "Copies each checkpoint to a second folder.", .keys = keys},
        .open = open_reporter,
        .close = close_reporter,
        .checkpoint = on_checkpoint,
    };
    return &table.plugin;
}
