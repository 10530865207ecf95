// Stands in for the vendor's header, so that a host compiler can read TileLang's simd_inst.h and check calls to it.
// Each register and element is a type of its own. The vendor's functions, which headers.py lists, take anything,
// and print their name and their int32 arguments.
#pragma once
#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <type_traits>

#define __NPU_ARCH__ 3510
#define __simd_callee__
#define __simd_vf__
#define __ubuf__

#define REGISTER(name) struct vector_##name {};
REGISTER(bool) REGISTER(f32) REGISTER(f16) REGISTER(bf16)
REGISTER(f8e4m3) REGISTER(f8e5m2) REGISTER(f8e8m0) REGISTER(f4e2m1x2) REGISTER(f4e1m2x2)
REGISTER(u8) REGISTER(u16) REGISTER(u32) REGISTER(u64) REGISTER(s8) REGISTER(s16) REGISTER(s32) REGISTER(s64)
using vector_uint16_t = vector_u16;
using vector_uint32_t = vector_u32;

inline void show(int32_t number) { std::printf(" %d", number); }
template <typename Other> void show(const Other &) {}
#define VENDOR(name) \
  template <typename... Any> vector_bool name(Any &&...any) { return std::printf(#name), (show(any), ...), std::printf(";"), vector_bool(); }

#define ELEMENT(name) struct name { name(float = 0); operator float() const; static name from_bits(uint8_t); };
ELEMENT(half) ELEMENT(bfloat16_t) ELEMENT(float8_e4m3_t) ELEMENT(fp8_e5_t)
ELEMENT(float8_e5m2_t) ELEMENT(float8_e8m0_t) ELEMENT(float4_e2m1x2_t) ELEMENT(float4_e1m2x2_t)
using fp8_e4_t = float8_e4m3_t;

namespace tl::limits {
extern float kFloatInf, kFloatNInf, kFloatNaN;
extern half kHalfInf, kHalfNInf, kHalfNaN;
extern bfloat16_t kBf16Inf, kBf16NInf, kBf16NaN;
}  // namespace tl::limits

using std::max;
using std::min;

template <int N> struct Choice {};
template <int A, int B> constexpr bool operator==(Choice<A>, Choice<B>) { return A == B; }
#define CHOICE(name) constexpr Choice<__COUNTER__> name;
CHOICE(MODE_ZEROING) CHOICE(MODE_MERGING) CHOICE(LOWER) CHOICE(HIGHER) CHOICE(POS_LOWEST) CHOICE(POS_HIGHEST)
CHOICE(INC_ORDER) CHOICE(DEC_ORDER) CHOICE(Bin_N0) CHOICE(Bin_N1) CHOICE(RS_ENABLE) CHOICE(RS_DISABLE)
CHOICE(ROUND_R) CHOICE(ROUND_A) CHOICE(ROUND_F) CHOICE(ROUND_C) CHOICE(ROUND_Z) CHOICE(ROUND_H)
CHOICE(PART_EVEN) CHOICE(PART_ODD) CHOICE(PART_P0) CHOICE(PART_P1) CHOICE(PART_P2) CHOICE(PART_P3)
CHOICE(DINTLV_B8) CHOICE(DINTLV_B16) CHOICE(DINTLV_B32)
CHOICE(PAT_ALL) CHOICE(PAT_ALLF) CHOICE(PAT_VL1) CHOICE(PAT_VL2) CHOICE(PAT_VL3) CHOICE(PAT_VL4) CHOICE(PAT_VL8)
CHOICE(PAT_VL16) CHOICE(PAT_VL32) CHOICE(PAT_VL64) CHOICE(PAT_VL128)
CHOICE(VV_ALL) CHOICE(VST_VLD) CHOICE(VLD_VST) CHOICE(VST_VST) CHOICE(VS_ALL) CHOICE(VST_LD) CHOICE(VLD_ST)
CHOICE(VST_ST) CHOICE(SV_ALL) CHOICE(ST_VLD) CHOICE(LD_VST) CHOICE(ST_VST)
