from benchmarks.cuda_compiler import count

PROGRAM = """
%body (p: f32[8]) -> f32[8] {
  %p = f32[8]{0} parameter(0)
  ROOT %wrapped_transpose = f32[8]{0} fusion(%p), kind=kLoop
}
ENTRY %main (x: bf16[4,2]) -> f32[8] {
  %x = bf16[4,2]{1,0} parameter(0)
  %conv = (f32[8]{0}, s8[999]{0}) custom-call(%x, %x), window={size=3x3x3}, feature_group_count=96
  %y = f32[8]{0} get-tuple-element(%conv), index=0
  %loop = f32[8]{0} while(%y), body=%body, backend_config={"known_trip_count":{"n":"3"}}
  ROOT %sum = f32[8]{0} all-reduce-start(%loop)
}
"""


def test_a_program_that_can_be_counted_by_hand():
    assert count(PROGRAM) == {
        "kernels": 5,
        "traffic_gb": (16 + 32 + 3 * 64 + 64) / 1e9,
        "transposes": 3,
        "grouped_3d_convolutions": 1,
        "all_reduces": 1,
        "share_in_largest_four": 1,
    }
