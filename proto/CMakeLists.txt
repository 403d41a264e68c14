add_library(tm-options STATIC nearest.c option_values.c options.c)

pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated)
foreach(schema tmd worker)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/${schema}.pb-c)
    add_custom_command(
        OUTPUT ${stem}.c ${stem}.h
        COMMAND ${PROTOC_C} --c_out=${PROJECT_BINARY_DIR} proto/${schema}.proto
        WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
        DEPENDS tmd.proto ${schema}.proto
        VERBATIM)
    list(APPEND generated ${stem}.c ${stem}.h)
endforeach()

add_library(tm-proto STATIC
    ${generated}
    channel.c
    frame.c
)
target_link_libraries(tm-proto PUBLIC tm-options PkgConfig::protobuf_c)
