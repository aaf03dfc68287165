// A group's asynchronous copies on the CPU.
#pragma once

#include "../cooperative_groups.h"
#include "../libraries/group_copy.h"

namespace cooperative_groups {

template <typename Group, typename T, typename Size>
static OW_BUILTIN void memcpy_async(const Group& group, T* to, const T* from, const Size& bytes) {
    ow::libraries::copy_as_group(group, to, from, bytes);
    ow::ptx::commit_group();
}

// These sizes count elements.
template <typename Group, typename T>
static OW_BUILTIN void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
    cooperative_groups::memcpy_async(group, to, from, (room < count ? room : count) * sizeof(T));
}

template <unsigned NewestLeft, typename Group>
static OW_BUILTIN void wait_prior(const Group& group, OW_HERE) {
    ow::ptx::wait_group(NewestLeft);
    group.sync(place);
}

template <typename Group>
static OW_BUILTIN void wait(const Group& group, OW_HERE) {
    wait_prior<0>(group, place);
}

}  // namespace cooperative_groups
