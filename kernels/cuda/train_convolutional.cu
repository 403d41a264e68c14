#include "kernels/cuda/fuzzy_patches.cuh"
#include "kernels/cuda/patches.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{

/* Lists are in the block only for a clause of one slot. */
TrainKernel convolutional_train_kernel(const Model &model)
{
    if (model.rule.machine.kind == TM_FUZZY)
        return model.lists ? train_kernel_among<FuzzyPatchReader<false>, StoredClause<1>>(model)
                           : train_kernel_among<FuzzyPatchReader<true>, HeldClause<1>>(model);
    return model.lists ? train_kernel_among<PatchReader<false>, HeldClause<2>, StoredClause<1>>(model)
                       : train_kernel_among<PatchReader<true>, HeldClause<1>>(model);
}

} // namespace gpu
