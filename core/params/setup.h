/* From a tree of params to the plugins that it names, each with its section checked. */
#ifndef CORE_PARAMS_SETUP_H
#define CORE_PARAMS_SETUP_H

#include "../loader/device.h"

#include <trainhost/data.h>
#include <trainhost/model.h>

enum mode { MODE_TRAIN, MODE_EVAL, MODE_TRAIN_AND_EVAL, MODE_EVAL_ALL };

struct model {
    const th_model_table *table;
    th_config *params;
    th_model *handle;
    bool created;
    th_model_info info;
};

/* train_input or eval_input. */
struct input {
    th_config *params; /* null if the file has no such section */
    const th_data_table *table;
    th_dataset *dataset;
    bool created, training, shuffle, drop_last;
    uint64_t shuffle_seed;
    int64_t batch_size, length;

    /* Set by compiling. */
    int64_t micro_batch_size;
    int program, early_program; /* for a batch's last micro-batch, and for the others */
    th_field *fields;
    int field_count;

    /* Set by loading. */
    th_data_info info;
};

struct setup {
    th_arena *arena;
    th_config *root, *run, *optimizer;
    enum mode mode;
    bool trains, evaluates;
    const char *model_dir;
    uint64_t seed;
    unsigned states_to_load;
    struct model model;
    struct input train, eval;
    struct device device;
};

/* Checks everything that needs no file, and reports all the faults. Call setup_free in any case. */
th_status setup_read(struct setup *setup, th_arena *arena, th_config *root, th_error *error);
/* Opens the backend that runconfig names. Without a runconfig, `name` or the default. */
th_status setup_open_device(struct setup *setup, const char *name, th_error *error);
void setup_free(struct setup *setup);

/* A section of the root, made if it is missing. Null, with an error, if it is not a map. */
th_config *setup_section(const struct setup *setup, const char *name, th_error *error);

/* ---- model.c */

/* Finds the plugin and applies the preset. */
bool model_find(struct setup *setup, th_error *error);
/* Fills the keys that the model declares and the user left out from a YAML map. */
void model_add_defaults(struct setup *setup, const char *yaml, const char *origin, th_error *error);
bool model_create(struct setup *setup, th_error *error);

/* ---- input.c */

bool input_create(struct setup *setup, struct input *input, const char *section, th_error *error);
/* Settles the length of a sample, once the model is known. */
void input_fit_model(const struct setup *setup, struct input *input, th_error *error);
/* Opens the data, once the fields are known. */
th_status input_load(struct input *input, th_error *error);
/* The batches in an epoch, from this sample of it on. */
int64_t input_batches(const struct input *input, int64_t from);

#endif
