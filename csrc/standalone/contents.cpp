#include "standalone/contents.h"

#include <dlfcn.h>

#include <array>

#include "core/error.h"

// packaging/export/contents.S defines them.
extern "C" __attribute__((visibility("hidden"))) const char ow_contents[], ow_contents_end[];

namespace ow::standalone {
namespace {

struct Header {
    char magic[8];
    int64_t format;
    int64_t size, checksum;  // of the words
};
constexpr int64_t header_bytes = sizeof(Header);

// As zlib's.
uint32_t crc32(std::string_view bytes) {
    static constexpr auto table = [] {
        std::array<uint32_t, 256> table{};
        for (uint32_t byte = 0; byte < 256; ++byte) {
            table[byte] = byte;
            for (int bit = 0; bit < 8; ++bit)
                table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xedb88320 : 0);
        }
        return table;
    }();
    uint32_t sum = ~0u;
    for (const unsigned char byte : bytes) sum = table[(sum ^ byte) & 255] ^ sum >> 8;
    return ~sum;
}

[[noreturn]] void refuse_damage() {
    fail(Fault::toolchain, own_path(), " is damaged; copy or export it again");
}

// `offset` counts from the end of the header.
std::string_view checked(int64_t offset, int64_t size, int64_t checksum) {
    const int64_t room = ow_contents_end - ow_contents - header_bytes;
    if (offset < 0 || size < 0 || size > room - offset) refuse_damage();
    const std::string_view bytes(ow_contents + header_bytes + offset, size);
    if (crc32(bytes) != checksum) refuse_damage();
    return bytes;
}

const Header& header() { return *reinterpret_cast<const Header*>(ow_contents); }

std::string_view words() {
    if (std::memcmp(header().magic, "opweld\0", 8)) refuse_damage();
    if (header().format != format)
        fail(Fault::toolchain, own_path(), " has plans of format ", header().format,
             ", and its runtime reads format ", format, "; export it again");
    return checked(0, header().size, header().checksum);
}

}  // namespace

std::string_view File::bytes() const { return checked(header().size + offset, size, checksum); }

const Contents& Contents::get() {
    static const Contents& contents = *new Contents(Words(std::string(words())));
    return contents;
}

std::string own_path() {
    Dl_info info;
    return dladdr(ow_contents, &info) && info.dli_fname ? info.dli_fname : "an exported library";
}

}  // namespace ow::standalone
