/* What the writer and the reader of checkpoints agree on, and what else this folder's files share.
 */
#ifndef SDK_CHECKPOINT_INTERNAL_H
#define SDK_CHECKPOINT_INTERNAL_H

#include <trainhost/private/checkpoint.h>
#include <trainhost/private/save.h>
#include <xxhash.h>

/* ---- The format */

#define KEY_FORMAT "trainhost_format"
#define KEY_WRITER "trainhost_version"
#define KEY_MODEL "model"
#define KEY_PARAMS "params"
#define KEY_FINGERPRINT "data_fingerprint"
#define KEY_FROZEN "frozen"
#define KEY_BEST_METRIC "best_metric"
#define KEY_BEST_VALUE "best_value"
#define KEY_BEST_FINGERPRINT "best_fingerprint"
#define KEY_BEST_SAMPLES "best_samples"
#define KEY_CHECKSUM "metadata_checksum"
#define CHECKSUM_PREFIX "checksum/" /* then a tensor's name */
#define ASSET_PREFIX "asset/"

/* Other files of a model_dir. */
#define FROZEN_PREFIX "frozen_"
#define LOCK_FILE ".training"

struct position_key {
    const char *name;
    size_t offset;
};

/* Ends with a null name. */
extern const struct position_key position_keys[];

const char *safetensors_type(th_type type);

/* A tensor's checksum starts from its type and shape. */
void checksum_start(XXH3_state_t *state, const th_stored_tensor *tensor);

/* A file of frozen weights is named for its metadata's checksum, and so for its content. */
th_text frozen_name(const th_safetensors *file);
/* Verifies all of it. Close it even after a failure. */
th_status open_frozen(th_safetensors *file, const char *path, th_error *error);
bool frozen_is_good(const char *path);

static inline bool is_own(const th_state *state, th_state_kind kind)
{
    return state->kind == kind && !th_is_other_weight(state);
}

/* ---- narrow.c */

enum narrow_type { NARROW_NONE, NARROW_BF16, NARROW_F16 };

/* `types` starts zeroed, and has one for each state. `piece` has room for PIECE_BYTES. */
th_status choose_narrow_types(const struct device *device, const th_job *job, th_state_kind kind,
                              float *piece, enum narrow_type *types, th_error *error);
void narrow_in_place(void *values, int64_t count, enum narrow_type type);

/* ---- share.c. Each `path` is that of a run's file of frozen weights. */

/* Makes the file out of another run's. False if none can be shared, or the path is taken.
 */
bool frozen_share(const char *path);
/* Lets later runs find it. */
void frozen_offer(const char *path);
/* Waits a while for any run that is writing the same content. Others then wait for this one, until
 * it closes the descriptor that it gets, which may be -1. */
int frozen_take_turn(const char *path, int64_t bytes);

/* ---- Reading */

/* th_checkpoint_peek for one file. */
void peek_file(const th_host *host, th_checkpoint *checkpoint, const char *path);
/* Fails, saying how to convert it, if a dialect knows the file as its own trainer's checkpoint. */
th_status refuse_foreign_file(const th_host *host, const char *path, th_error *error);

/* ---- Writing in two halves. The first copies the state to `staging`. The second needs only that
 * and the job, so any thread may call it; it frees the writer. */

int64_t staged_bytes(const th_job *job);
th_status stage_checkpoint(th_checkpoint_content content, char *staging, struct writer **writer,
                           th_error *error);
th_status write_staged(struct writer *writer, const char *path, th_error *error);

/* ---- Restoring */

/* Gives the device each tensor of the checkpoint's own file, and leaves all other state alone. */
th_status restore_stored(const th_host *host, const th_checkpoint *checkpoint,
                         const struct device *device, const th_job *job, th_error *error);
/* Gives the states that `wanted` marks their initial values. Only this thread calls the device. */
th_status initialize_states(const struct device *device, const th_job *job, const bool *wanted,
                            uint64_t seed, th_error *error);
/* Sets each of DoRA's magnitudes that is still all zeros to the lengths of its weight, as the
 * device holds that. */
th_status start_magnitudes(const struct device *device, const th_job *job, th_error *error);

#endif
