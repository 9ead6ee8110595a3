/* An ALSA plugin that emulates a sound card: it delivers DIR/audio in real time, and overruns if it is not read.
 * Files in DIR inject faults:
 *   unplugged  opening and reading fail with ENODEV
 *   stalled    no samples arrive
 *   tegra      the buffer is as small as a Jetson's, and prepare fails until the mux is set
 *   restless   the descriptor is always ready, as PipeWire's is
 *   severed    the stream overruns permanently, as PipeWire's does when its server restarts
 * Each file in DIR/mixer is a control. Its name determines its type: switch, enumeration or integer. */
#include <alsa/asoundlib.h>
#include <alsa/control_external.h>
#include <alsa/pcm_external.h>
#include <dirent.h>
#include <sys/timerfd.h>

static char dir[512];

static const char *make_path(const char *subdirectory, const char *name) {
    static char path[1024];
    snprintf(path, sizeof path, "%s/%s%s", dir, subdirectory, name);
    return path;
}

static int has_fault(const char *name) { return access(make_path("", name), F_OK) == 0; }

static long read_setting(snd_config_t *conf, const char *key) {
    snd_config_t *node;
    const char *text;
    long number = 0;
    snd_config_search(conf, key, &node);
    if (snd_config_get_string(node, &text) == 0) snprintf(dir, sizeof dir, "%s", text);
    else snd_config_get_integer(node, &number);
    return number;
}

typedef struct { snd_pcm_ioplug_t io; FILE *audio; int timer, severed; uint64_t captured, transferred; } card_t;

static int start_stream(snd_pcm_ioplug_t *io) {
    card_t *card = io->private_data;
    long period_ns = 1000000000LL * io->period_size / io->rate;
    struct itimerspec timer = {{0, period_ns}, {0, period_ns}};
    struct timespec now;
    card->captured = card->transferred = 0;
    clock_gettime(CLOCK_REALTIME, &now);
    timerfd_settime(card->timer, 0, &timer, NULL);
    FILE *started = fopen(make_path("", "started"), "w");
    fprintf(started, "%ld.%09ld", now.tv_sec, now.tv_nsec);
    return fclose(started);
}

static int stop_stream(snd_pcm_ioplug_t *io) {
    card_t *card = io->private_data;
    return timerfd_settime(card->timer, 0, &(struct itimerspec){0}, NULL);
}

static int prepare_stream(snd_pcm_ioplug_t *io) {
    if (!has_fault("tegra")) return 0;
    FILE *mux = fopen(make_path("mixer/", "ADMAIF1 Mux"), "r");
    int routed = fgetc(mux) != '0';
    fclose(mux);
    return routed ? 0 : -EINVAL;
}

static snd_pcm_sframes_t get_pointer(snd_pcm_ioplug_t *io) {
    card_t *card = io->private_data;
    uint64_t periods;
    if ((card->severed |= has_fault("severed"))) return -EPIPE;
    if (read(card->timer, &periods, sizeof periods) > 0 && !has_fault("stalled"))
        card->captured += periods * io->period_size;
    if (card->captured - card->transferred < io->buffer_size) return card->captured % io->buffer_size;
    card->captured = card->transferred = 0;
    return -EPIPE;
}

static snd_pcm_sframes_t transfer_frames(snd_pcm_ioplug_t *io, const snd_pcm_channel_area_t *areas,
                                         snd_pcm_uframes_t offset, snd_pcm_uframes_t size) {
    card_t *card = io->private_data;
    size_t bytes = areas->step / 8;
    if (has_fault("unplugged")) return -ENODEV;
    for (size_t done = 0; done < size;) {
        done += fread((char *)areas->addr + (offset + done) * bytes, bytes, size - done, card->audio);
        if (done < size) rewind(card->audio);
    }
    card->transferred += size;
    return size;
}

static int close_card(snd_pcm_ioplug_t *io) {
    card_t *card = io->private_data;
    close(io->poll_fd);
    close(card->timer);
    fclose(card->audio);
    free(card);
    return 0;
}

SND_PCM_PLUGIN_DEFINE_FUNC(fake) {
    static const snd_pcm_ioplug_callback_t callbacks = {
        .prepare = prepare_stream, .start = start_stream, .stop = stop_stream,
        .pointer = get_pointer, .transfer = transfer_frames, .close = close_card};
    read_setting(conf, "dir");
    if (has_fault("unplugged")) return -ENODEV;
    card_t *card = calloc(1, sizeof *card);
    card->audio = fopen(make_path("", "audio"), "rb");
    card->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    int ready = has_fault("restless") ? open("/dev/null", O_RDONLY) : dup(card->timer);
    card->io = (snd_pcm_ioplug_t){.version = SND_PCM_IOPLUG_VERSION, .name = "fake", .callback = &callbacks,
                                  .poll_fd = ready, .poll_events = POLLIN, .private_data = card};
    snd_pcm_ioplug_create(&card->io, name, stream, mode);
    unsigned constraints[] = {[SND_PCM_IOPLUG_HW_ACCESS] = SND_PCM_ACCESS_RW_INTERLEAVED,
                              [SND_PCM_IOPLUG_HW_FORMAT] = read_setting(conf, "format"),
                              [SND_PCM_IOPLUG_HW_CHANNELS] = read_setting(conf, "channels"),
                              [SND_PCM_IOPLUG_HW_RATE] = read_setting(conf, "rate")};
    for (int parameter = 0; parameter < 4; parameter++)
        snd_pcm_ioplug_set_param_list(&card->io, parameter, 1, &constraints[parameter]);
    snd_pcm_ioplug_set_param_minmax(&card->io, SND_PCM_IOPLUG_HW_PERIOD_BYTES, 64, has_fault("tegra") ? 4096 : 1 << 18);
    snd_pcm_ioplug_set_param_minmax(&card->io, SND_PCM_IOPLUG_HW_PERIODS, 2, has_fault("tegra") ? 8 : 64);
    card->io.nonblock = !!(mode & SND_PCM_NONBLOCK);
    *pcmp = card->io.pcm;
    return 0;
}
SND_PCM_PLUGIN_SYMBOL(fake);

static struct dirent **controls;
static int control_count;

static int is_visible(const struct dirent *entry) { return entry->d_name[0] != '.'; }
static int count_controls(snd_ctl_ext_t *ext) { return control_count; }

static int get_control_id(snd_ctl_ext_t *ext, unsigned index, snd_ctl_elem_id_t *id) {
    snd_ctl_elem_id_set_interface(id, SND_CTL_ELEM_IFACE_MIXER);
    snd_ctl_elem_id_set_name(id, controls[index]->d_name);
    return 0;
}

static snd_ctl_ext_key_t find_control(snd_ctl_ext_t *ext, const snd_ctl_elem_id_t *id) {
    for (int index = 0; index < control_count; index++)
        if (!strcmp(controls[index]->d_name, snd_ctl_elem_id_get_name(id))) return index;
    return SND_CTL_EXT_KEY_NOT_FOUND;
}

static int get_attribute(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, int *type, unsigned *access, unsigned *values) {
    const char *name = controls[key]->d_name;
    *type = SND_CTL_ELEM_TYPE_INTEGER;
    if (strstr(name, "Switch")) *type = SND_CTL_ELEM_TYPE_BOOLEAN;
    if (strstr(name, "Bias") || strstr(name, "Mux")) *type = SND_CTL_ELEM_TYPE_ENUMERATED;
    *access = SND_CTL_EXT_ACCESS_READWRITE, *values = 1;
    return 0;
}

static int get_range(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *low, long *high, long *step) {
    *low = 0, *high = 255, *step = 1;
    return 0;
}

static int read_control(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *value) {
    FILE *file = fopen(make_path("mixer/", controls[key]->d_name), "r");
    return fscanf(file, "%ld", value) == 1 ? fclose(file) : -EIO;
}

static int write_control(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *value) {
    FILE *file = fopen(make_path("mixer/", controls[key]->d_name), "w");
    fprintf(file, "%ld", *value);
    return fclose(file);
}

static int get_item_count(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned *items) {
    *items = 2;
    return 0;
}

static int get_item_name(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned item, char *name, size_t size) {
    static const char *const biases[] = {"Mic Bias off", "Mic Bias on"}, *const routes[] = {"None", "I2S2"};
    snprintf(name, size, "%s", (strstr(controls[key]->d_name, "Bias") ? biases : routes)[item % 2]);
    return 0;
}

static int get_item(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned *item) {
    long value;
    int error = read_control(ext, key, &value);
    *item = value;
    return error;
}

static int set_item(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned *item) { return write_control(ext, key, &(long){*item}); }

SND_CTL_PLUGIN_DEFINE_FUNC(fake) {
    static const snd_ctl_ext_callback_t callbacks = {
        .elem_count = count_controls, .elem_list = get_control_id, .find_elem = find_control,
        .get_attribute = get_attribute, .get_integer_info = get_range,
        .read_integer = read_control, .write_integer = write_control,
        .get_enumerated_info = get_item_count, .get_enumerated_name = get_item_name,
        .read_enumerated = get_item, .write_enumerated = set_item};
    snd_ctl_ext_t *ext = calloc(1, sizeof *ext);
    read_setting(conf, "dir");
    control_count = scandir(make_path("", "mixer"), &controls, is_visible, alphasort);
    *ext = (snd_ctl_ext_t){.version = SND_CTL_EXT_VERSION, .id = "fake", .poll_fd = -1, .callback = &callbacks};
    int error = snd_ctl_ext_create(ext, name, mode);
    *handlep = ext->handle;
    return error;
}
SND_CTL_PLUGIN_SYMBOL(fake);
