# Tsetlin.jl on behalf of peers.py, which asks for an epoch or for the predictions a line at a time.
#
#     julia peer.jl CLONE FOLDER FEATURES INDEXED CLAUSES T S BUDGET TOLERANCE

include(joinpath(ARGS[1], "src", "Tsetlin.jl"))
using .Tsetlin: TMClassifier, booleanize, predict, train!

function serve(folder, features, indexed, settings...)
    rows(name) = [booleanize(collect(row), 0) for row in eachcol(reshape(read(joinpath(folder, name)), features, :))]
    x, y, x_test = rows("x_train"), Int8.(read(joinpath(folder, "y_train"))), rows("x_test")
    start() = TMClassifier(x[1], y, settings...; states_num=256, include_limit=128)
    learn(machine) = (train!(machine, x, y; index=indexed == 1); UInt8[0])
    answer(machine) = UInt8.(predict(machine, x_test; index=indexed == 1))

    machine = start()
    learn(machine), answer(machine)  # so that compiling is not timed
    machine = start()
    write(stdout, 0x00), flush(stdout)
    for request in eachline(stdin)
        write(stdout, request == "train" ? learn(machine) : answer(machine)), flush(stdout)
    end
end

serve(ARGS[2], parse.(Int, ARGS[3:end])...)
