/* Runs one graph on one backend. */
#ifndef TESTS_UNIT_RIG_H
#define TESTS_UNIT_RIG_H

#include "unit.h"
#include <trainhost/private/device.h>

#include <trainhost/backend.h>
#include <trainhost/model.h>
#include <trainhost/passes.h>

struct target {
    const char *file;   /* under the build folder */
    const char *params; /* its section, as YAML */
    const char *threads;
};

#define CPU_BACKEND "backends/.libs/backend-cpu.so"

/* The primitives in plain loops, with every composite lowered. */
extern const struct target reference_target;

struct rig {
    th_arena arena;
    struct device device;
    th_job *job;
    th_graph *g; /* build into this, then load */
    const th_program *program;
    th_compile_report report;
    char *inputs, *outputs;
};

/* Opens a plugin's file under the build folder. */
const void *plugin_table(const char *file);
/* YAML that has been checked against the keys, and given their defaults. */
const th_config *rig_section(struct rig *rig, const th_key *keys, const char *yaml);

/* False if this processor lacks the target's instruction set. */
bool rig_open(struct rig *rig, struct target target);
/* As --check_against: a step then fails if a node differs. */
void rig_check_against(struct rig *rig, struct target other);
void rig_compile(struct rig *rig);
/* After rig_compile: compiles a job derived from the rig's instead. Destroy it after rig_close. */
void rig_replace_job(struct rig *rig, const th_job *job);
/* Compiles, and gives the weights their initial values. */
void rig_load(struct rig *rig);
/* The same, after rig_compile. */
void rig_start(struct rig *rig);
void rig_step(struct rig *rig);
/* Values of the state's shape must agree within `share` of the largest expected. */
void require_close(const th_state *state, const float *got, const float *expected, double share,
                   uint32_t seed);
/* Starts two compiled rigs and takes a step on each. Every state must then agree, within `share` of
 * its largest element. */
void rig_require_same_step(struct rig *a, struct rig *b, double share, uint32_t seed);
void rig_close(struct rig *rig);

const float *rig_output(const struct rig *rig, const char *name);
/* A copy, which the rig owns. */
float *rig_read(struct rig *rig, int state);
void rig_write(struct rig *rig, int state, const float *values);

#endif
