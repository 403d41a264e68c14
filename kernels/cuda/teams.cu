#include "kernels/cuda/teams.cuh"

namespace gpu
{
namespace
{

/*
 * How many teams finish soonest. Fewer are larger, but each takes more banks in turn, and a step costs a warp its share
 * of the clauses plus about one more for the team's meeting.
 */
uint32_t best_team_count(uint32_t banks, uint32_t clauses, uint32_t blocks, uint32_t warps)
{
    uint32_t best = 1;
    uint64_t least = UINT64_MAX;
    for (uint32_t count = 1; count <= std::min({banks, blocks, Teams::MOST}); count++) {
        const uint32_t share = std::max(divide_up(clauses, blocks / count), warps);
        const uint64_t cost = uint64_t{divide_up(banks, count)} * (share + warps);
        if (cost < least)
            best = count, least = cost;
    }
    return best;
}

} // namespace

Teams form_teams(const std::vector<BankLoad> &loads, const Window &window, uint32_t clauses, uint32_t blocks,
                 uint32_t warps)
{
    Teams teams = {best_team_count(window.banks, clauses, blocks, warps)};
    float work[Teams::MOST] = {};
    for (uint32_t rank = 0; rank < window.banks; rank++)
        work[rank % teams.count] +=
            loads[rank].cost_of_step * std::min(loads[rank].steps - window.first_step, window.steps);

    /* Each spare block goes to the team that would finish last, unless all its warps have but one clause already. */
    const uint32_t largest = divide_up(clauses, warps);
    uint32_t sizes[Teams::MOST];
    std::fill_n(sizes, teams.count, 1);
    const auto need = [&](uint32_t team) { return sizes[team] < largest ? work[team] / sizes[team] : -1; };
    for (uint32_t given = teams.count; given < std::min(blocks, teams.count * largest); given++) {
        uint32_t neediest = 0;
        for (uint32_t team = 1; team < teams.count; team++)
            if (need(team) > need(neediest))
                neediest = team;
        sizes[neediest]++;
    }

    for (uint32_t team = 0; team < teams.count; team++)
        teams.first_block[team + 1] = teams.first_block[team] + sizes[team];
    return teams;
}

} // namespace gpu
