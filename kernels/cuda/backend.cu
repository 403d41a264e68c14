/* The CUDA engine as engine.c sees it: who owns which device memory, and which file does each job. */
#include <new>

#include "kernels/cuda/draw.cuh"
#include "kernels/cuda/levels.cuh"
#include "kernels/cuda/score.cuh"
#include "kernels/cuda/state.cuh"
#include "kernels/cuda/train.cuh"

namespace gpu
{
namespace
{

/* One allocation, and the parts that `Memory` names in it. */
template <class Memory>
class Owned
{
public:
    explicit Owned(Device &device) : device(device)
    {
    }

    Owned(const Owned &) = delete;

    ~Owned()
    {
        device.release(base);
    }

    template <class Layout>
    void allocate(Layout lay_out)
    {
        Arena measure;
        lay_out(measure);
        device.release(base);
        base = measure.used ? device.allocate(measure.used) : nullptr;
        Arena arena(base);
        memory = lay_out(arena);
    }

    Memory memory = {};

private:
    Device &device;
    void *base = nullptr;
};

struct Engine {
    explicit Engine(tm_engine *engine) : device(engine), machine(device), sort(device)
    {
    }

    Device device;
    Owned<MachineMemory> machine;
    Owned<SortMemory> sort;
    SortedEpoch sorted;
    Levels levels;
    bool includes_are_stale = true;
};

Engine &own(const tm_engine *engine)
{
    return *static_cast<Engine *>(engine->device);
}

const SetMemory &memory_of(const tm_set *set)
{
    return static_cast<const Owned<SetMemory> *>(set->device)->memory;
}

/* No exception may cross into C. The only one that can arise is a failed allocation on the host. */
template <class Work>
void guarded(tm_engine *engine, Work work)
{
    try {
        work();
    } catch (const std::bad_alloc &) {
        tm_engine_fail(engine, TM_NO_MEMORY, "out-of-memory", nullptr, "the host is out of memory");
    }
}

void upload(Device &device, const uint32_t *to, const uint32_t *from, uint64_t words)
{
    device.copy(const_cast<uint32_t *>(to), from, sizeof *from * words);
}

std::vector<uint32_t> pixel_offsets(const tm_machine &machine)
{
    std::vector<uint32_t> offsets;
    for (uint32_t channel = 0; channel < machine.channels; channel++)
        for (uint32_t y = 0; y < machine.patch_height; y++)
            for (uint32_t x = 0; x < machine.patch_width; x++)
                offsets.push_back((channel * machine.height + y) * machine.width + x);
    return offsets;
}

std::vector<PatchPlace> patch_places(const Model &model)
{
    const tm_rule &rule = model.rule;
    std::vector<PatchPlace> places(divide_up(model.corners, CORNERS_AT_ONCE) * CORNERS_AT_ONCE, {PatchPlace::NONE});
    for (uint32_t row = 0; row < rule.shape.patch_rows; row++)
        for (uint32_t column = 0; column < rule.shape.patch_columns; column++)
            places[(row * rule.machine.width + column) * rule.machine.stride] = {row, column};
    return places;
}

void open(tm_engine *engine)
{
    guarded(engine, [&] {
        const tm_rule &rule = engine->rule;
        engine->device = new Engine(engine);
        Device &device = own(engine).device;
        Owned<MachineMemory> &machine = own(engine).machine;
        const Model &model = machine.memory.model;

        machine.allocate([&](Arena &arena) { return lay_out_machine(arena, rule); });
        upload(device, model.pool, engine->pool, rule.pool_words + rule.clause_words);
        if (model.convolutional())
            upload(device, model.pixel_offsets, pixel_offsets(rule.machine).data(), rule.shape.pixel_features);
        if (model.places) {
            const std::vector<PatchPlace> places = patch_places(model);
            device.copy(const_cast<PatchPlace *>(model.places), places.data(), sizeof(PatchPlace) * places.size());
        }
        reset_state(device, machine.memory);
        device.finish();
    });
}

void close(tm_engine *engine)
{
    delete static_cast<Engine *>(engine->device);
}

uint64_t heartbeat(const tm_engine *engine)
{
    return own(engine).device.heartbeat();
}

void load(tm_engine *engine, const tm_state *state)
{
    load_state(own(engine).device, own(engine).machine.memory, *state);
    own(engine).includes_are_stale = true;
}

void save(tm_engine *engine, const tm_state *state)
{
    save_state(own(engine).device, own(engine).machine.memory, *state);
}

void add_images(Device &device, tm_set *set)
{
    const tm_examples &examples = set->examples;
    auto *owned = new Owned<ImageMemory>(device);
    set->images = owned;
    owned->allocate([&](Arena &arena) { return lay_out_images(arena, *examples.filter, examples.count); });
    device.copy(owned->memory.filter, examples.filter, sizeof *examples.filter);
    device.copy(owned->memory.pixels.data, examples.pixels, examples.count * tm_image_bytes(examples.filter));
}

void add_set(tm_engine *engine, tm_set *set)
{
    guarded(engine, [&] {
        const tm_rule &rule = engine->rule;
        const tm_examples &examples = set->examples;
        const uint64_t count = examples.count;
        Device &device = own(engine).device;
        auto *owned = new Owned<SetMemory>(device);
        tm_lesson_source &source = owned->memory.source;
        set->device = owned;

        const bool streamed = !examples.pixels && (examples.starts || engine->streams);
        owned->allocate(
            [&](Arena &arena) { return lay_out_set(arena, rule, examples.count, examples.targets, streamed); });
        if (examples.pixels)
            add_images(device, set);
        else if (!streamed)
            upload_run(device, rule, examples, 0, owned->memory.inputs);
        own(engine).levels.admit(device, own(engine).machine.memory, examples);
        if (examples.targets)
            upload(device, source.targets, examples.targets, count * rule.shape.target_words);
        if (examples.targets && rule.machine.balance) {
            source.groups = set->source.groups;
            upload(device, source.group_starts, set->source.group_starts, source.groups + 1);
            upload(device, source.by_class, set->source.by_class, count);
        }
        device.finish();
    });
}

void remove_set(tm_engine *, tm_set *set)
{
    delete static_cast<Owned<SetMemory> *>(set->device);
    delete static_cast<Owned<ImageMemory> *>(set->images);
}

void draw(tm_engine *engine, tm_set *set, const tm_drawing *drawing)
{
    draw_images(own(engine).device, static_cast<Owned<ImageMemory> *>(set->images)->memory, *drawing,
                memory_of(set).inputs);
}

Epoch epoch_of(const tm_engine *engine, const tm_set *set, uint32_t epoch)
{
    return {tm_epoch_keys_for(engine->rule.machine.seed, epoch), memory_of(set), own(engine).sort.memory};
}

uint32_t sort_lessons(tm_engine *engine, tm_set *set, uint32_t epoch)
{
    Engine &self = own(engine);
    const tm_rule &rule = engine->rule;
    if (self.sort.memory.numbers.rows != set->examples.count * rule.shape.lessons_per_example) {
        self.sort.allocate([&](Arena &arena) { return lay_out_sort(arena, rule, set->examples.count); });
        self.sorted.loads.clear();
    }
    guarded(engine, [&] {
        sort_epoch(self.device, rule, epoch_of(engine, set, epoch), self.sorted.loads);
        if (!memory_of(set).inputs.data)
            self.sorted.sender.start_epoch(self.device, epoch_of(engine, set, epoch));
    });
    return self.device.ok() ? self.sorted.loads.front().steps : 0;
}

void refresh_includes(Engine &self)
{
    if (self.includes_are_stale)
        find_includes(self.device, self.machine.memory);
    self.includes_are_stale = false;
}

void train(tm_engine *engine, tm_set *set, uint32_t epoch, uint32_t first, uint32_t end)
{
    constexpr uint64_t MORE_THAN_ANY_DEVICE = 1ull << 46;
    Engine &self = own(engine);
    if (engine->fault == TM_FAULT_OUT_OF_MEMORY)
        self.device.release(self.device.allocate(MORE_THAN_ANY_DEVICE));
    if (self.machine.memory.model.fuzzy())
        refresh_includes(self);
    else
        self.includes_are_stale = true;
    guarded(engine, [&] {
        train_steps(self.device, self.machine.memory, *set, epoch_of(engine, set, epoch), self.sorted, first, end,
                    engine->fault);
    });
}

void score(tm_engine *engine, tm_set *set, uint32_t first, uint32_t count, const int32_t *table, int32_t *votes)
{
    Engine &self = own(engine);
    const Run run = {set->examples, memory_of(set).inputs, first, count};
    refresh_includes(self);
    guarded(engine, [&] { score_votes(self.device, self.machine.memory, run, table, votes); });
}

void clause_outputs(tm_engine *engine, tm_set *set, uint32_t first, uint32_t count, void *outputs, uint32_t size)
{
    Engine &self = own(engine);
    const Run run = {set->examples, memory_of(set).inputs, first, count};
    refresh_includes(self);
    guarded(engine, [&] { score_clauses(self.device, self.machine.memory, run, outputs, size); });
}

} // namespace
} // namespace gpu

const tm_backend tm_cuda_backend = {
    gpu::device_bytes, gpu::open,           gpu::close,       gpu::heartbeat,    gpu::load,
    gpu::save,         gpu::add_set,        gpu::remove_set,  gpu::sort_lessons, gpu::train,
    gpu::score,        gpu::clause_outputs, gpu::image_bytes, gpu::draw,
};
