/* --dump_graph: each kind of program, before and after lowering. */
#include "run.h"

#include <string.h>
#include <trainhost/print.h>

static bool ends_with(const char *path, const char *suffix)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

/* Packed rows have a program of each kind for each size. The first is the largest. */
static bool is_first_of_its_name(const th_job *job, int number)
{
    for (int i = 0; i < number; i++)
        if (strcmp(job->programs[i]->name, job->programs[number]->name) == 0)
            return false;
    return true;
}

static th_status write_program(const th_draft *file, const th_job *job, int number,
                               const char *stage, th_error *error)
{
    const th_program *program = job->programs[number];
    th_path title = th_path_of("program %s, %s", program->name, stage);
    if (ends_with(file->path.text, ".dot") || ends_with(file->path.text, ".gv"))
        return th_draw_program(file->stream, job, program, title.text, error);
    th_print_program(file->stream, job, program, title.text);
    return TH_OK;
}

th_status dump_graph(const struct run *run, const th_job *unlowered, th_error *error)
{
    const char *path = th_config_string(run->setup.run, "dump_graph");
    th_path after = th_path_of("after lowering for %s", run->setup.device.backend->plugin.name);
    th_draft file;
    TH_TRY(th_draft_open(&file, path, error));
    for (int i = 0; i < run->job->program_count; i++) {
        if (is_first_of_its_name(run->job, i) &&
            (write_program(&file, unlowered, i, "before lowering", error) != TH_OK ||
             write_program(&file, run->job, i, after.text, error) != TH_OK)) {
            th_draft_discard(&file);
            return error->status;
        }
    }
    return th_draft_commit(&file, error);
}
