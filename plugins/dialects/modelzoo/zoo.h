/* What the parts of the Model Zoo dialect share. */
#ifndef MODELZOO_ZOO_H
#define MODELZOO_ZOO_H

#include <trainhost/dialect.h>
#include <trainhost/model.h>

enum action {
    MOVE,    /* `text` is its new name; with a dot a path from the root, where * is its own name */
    SET,     /* `text` is "KEY: VALUE", with such a name */
    CONVERT, /* code reads it; `text` says into what */
    IGNORE,  /* `text` says why it cannot change the result */
    ADVISE,  /* the same, and the log shows the text as a warning */
    REFUSE   /* `text` is the message */
};

/* What becomes of some keys. The first rule that fits counts. A table ends with a null place. */
struct rule { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order that rows read */
    const char *place; /* the map that they are in, as a pattern */
    const char *keys;  /* patterns, with spaces between */
    enum action action;
    const char *text;
    /* As YAML. With this value, or null, the rule passes; if no other fits, the key is ignored. */
    const char *harmless;
    bool old; /* only releases 1.x have it */
};

/* One run's params, on their way. */
struct zoo {
    th_translation *run;
    th_arena *arena;
    th_config *root;
    th_error *error;
    const th_plugin *model; /* null if it is not known yet */
    const th_task *task;    /* null unless the params name one */
    bool has_zoo_data;      /* it names one of the Model Zoo's data processors */
    bool has_old_keys;
    bool is_dpo;
    bool is_gptj; /* the Model Zoo builds it from its GPT-J class, which has other defaults */
    int release;  /* 100 times the major number, plus the minor; 0 until it is known */
};

/* ---- rules.c */

bool is_flag(const th_config *value);
/* Whether the name fits one of some patterns, in any case. */
bool is_among(const char *patterns, const char *name);
/* The first member of a map whose key fits one of some patterns, or null. */
const th_config *key_among(const th_config *map, const char *patterns);
bool has_rule(const struct rule *rules, const char *place, const char *key);
/* Takes `value` out of its map, unless the rule is to CONVERT it or there is none. */
void apply_rule(struct zoo *z, const struct rule *rules, const char *place, th_config *value);

/* Puts a copy of `value` in a map. A flag wins over the file; two spellings must agree. */
void put_copy(struct zoo *z, th_config *map, const char *key, const th_config *value);
/* Sets a key that is unset. `section` may be null. */
void put_default(struct zoo *z, th_config *section, const char *key, const char *yaml);
/* A value given as YAML, that seems to be written where `like` is. */
th_config *value_like(struct zoo *z, const th_config *like, const char *yaml);
/* A section of the root, made if it is missing; null if it is not a map. */
th_config *section_of(struct zoo *z, const char *name);
th_remark *remark(struct zoo *z, th_level level, const char *text);
/* The same, of a key, which the text follows. */
void warn_of(struct zoo *z, const th_config *value, const char *text);

/* ---- trainer.c: the layout of releases 2.3 on */

extern const struct rule trainer_rules[];
th_status arrange_trainers(th_translation *run, const th_config *options, th_error *error);
void settle_fit(struct zoo *z);

/* ---- optimizer.c */

void convert_optimizer(struct zoo *z, const th_config *init);
/* beta1 and beta2, or eps1 and eps2, become a pair. */
void join_pairs(struct zoo *z, th_config *optimizer);
/* Of a phase, or each of a list: steps wins over decay_steps. */
void prefer_steps(struct zoo *z, th_config *phases);

/* ---- keys.c: the five sections */

extern const struct rule section_rules[];
extern const th_key zoo_flags[];

/* ---- values.c */

void convert_values(struct zoo *z);

/* ---- decoders.c */

/* Renames a decoder that is gpt2 here, and sets `is_gptj`. `name` may be null. */
th_status identify_decoder(struct zoo *z, th_config *model, th_config *name);
/* Alternating windows, and experts. */
void convert_decoder(struct zoo *z);

/* ---- dpo.c */

#define DPO_PROCESSOR "DpoHDF5DataProcessor"

extern const struct rule dpo_rules[];
/* Does nothing to the params of another model. */
th_status convert_dpo(struct zoo *z);

/* ---- dpr.c */

#define DPR_PROCESSOR "DPRHDF5DataProcessor"
#define DPR_GENERATORS "DPREmbedGen*"

extern const struct rule dpr_rules[];
/* Does nothing to the params of another model. */
th_status convert_dpr(struct zoo *z);

/* ---- identify.c */

/* What shows that a file is of something that is not built. */
struct stranger {
    const char *what, *names, *model_keys, *processors;
};
extern const struct stranger strangers[];

/* Refuses TensorFlow files and other families, and sets `model` and `has_zoo_data`. */
th_status identify(struct zoo *z);
bool is_zoo_processor(const char *name);
const th_plugin *installed_plugin(const struct zoo *z, th_plugin_kind kind, const char *name);
/* Whether a plugin has the key, or while none is known, whether any of its kind has. */
bool processor_declares(const struct zoo *z, const th_plugin *known, const char *key);
/* Whether the params name another task than the model's usual one, as bert/classifier does. */
bool has_other_task(const struct zoo *z);
bool model_declares(const struct zoo *z, const char *key);

/* ---- releases.c */

extern const th_key release_keys[];
void add_release_defaults(struct zoo *z);
void describe_releases(FILE *stream);

/* ---- describe.c */

void describe(FILE *stream);

/* ---- checkpoints.c */

th_status refuse_checkpoint(const char *path, th_error *error);

#endif
