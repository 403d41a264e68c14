#include "kernels/cuda/flat.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{

TrainKernel flat_train_kernel(const Model &model)
{
    if (model.rule.machine.kind == TM_FUZZY)
        return train_kernel_among<FlatReader<true>, HeldClause<2>, HeldClause<5>, HeldClause<10>, StoredClause<8>>(
            model);
    return train_kernel_among<FlatReader<false>, HeldClause<1>, HeldClause<2>, HeldClause<4>, HeldClause<7>,
                              HeldClause<10>, StoredClause<8>>(model);
}

} // namespace gpu
