/* A clause's weights in the hands of a warp. Each lane attends to one: the only one, unless the machine is coalesced.
 */
#pragma once

#include "kernels/cuda/model.cuh"

namespace gpu
{

class ClauseWeights
{
public:
    DEVICE ClauseWeights(const Model &model, ClauseIndex clause)
        : rule(model.rule), row(kept(model.weights.row(clause))), weight(row[0])
    {
    }

    /* `which` was checked when its lesson was taken in. */
    DEVICE void attend_to(const uint32_t &which)
    {
        if (several())
            weight = row[attended = which];
    }

    DEVICE int32_t mine() const
    {
        return weight;
    }

    /* Moves the weight that lane `turn` attends to, as that lane's lesson asks. Returns whether a sign can change. */
    DEVICE bool move(uint32_t turn, bool vote_must_rise)
    {
        const int32_t moved = warp::from(turn, tm_moved_weight(&rule, weight, vote_must_rise));
        if (!several() || warp::from(turn, attended) == attended)
            weight = moved;
        if (lane() == turn)
            row[attended] = moved;
        __syncwarp();
        return rule.machine.kind == TM_COALESCED;
    }

private:
    DEVICE bool several() const
    {
        return rule.shape.weights_per_clause > 1;
    }

    const tm_rule &rule;
    int32_t *row;
    uint32_t attended = 0;
    int32_t weight;
};

} // namespace gpu
