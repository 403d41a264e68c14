#include "kernels/cuda/flat.cuh"
#include "kernels/cuda/train_kernel.cuh"

namespace gpu
{

TrainKernel flat_train_kernel(const tm_rule &rule)
{
    if (rule.machine.kind == TM_FUZZY)
        return train_kernel_among<FlatReader<true>, HeldClause<2>, HeldClause<10>, StoredClause>(rule);
    return train_kernel_among<FlatReader<false>, HeldClause<1>, HeldClause<2>, HeldClause<10>, StoredClause>(rule);
}

} // namespace gpu
