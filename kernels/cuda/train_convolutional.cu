#include "kernels/cuda/fuzzy_patches.cuh"
#include "kernels/cuda/patches.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{

TrainKernel convolutional_train_kernel(const tm_rule &rule)
{
    if (rule.machine.kind == TM_FUZZY)
        return train_kernel_among<FuzzyPatchReader, HeldClause<1>, StoredClause>(rule);
    return train_kernel_among<PatchReader, HeldClause<1>, HeldClause<4>, StoredClause>(rule);
}

} // namespace gpu
