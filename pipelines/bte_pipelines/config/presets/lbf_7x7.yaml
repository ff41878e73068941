# The shape of JaxAHT's foraging study. The learned teammates are bte's own, not its authors'.
game: lbf_7x7
seed: 0
teammates: [
  seq_agent_lexi, seq_agent_rlexi, seq_agent_col, seq_agent_rcol,
  seq_agent_nearest, seq_agent_farthest, entitled_agent, greedy_closest_teammate,
  selfplay_s0_early, selfplay_s0_mid, selfplay_s0_final,
  selfplay_s1_early, selfplay_s1_mid, selfplay_s1_final,
  selfplay_s2_early, selfplay_s2_mid, selfplay_s2_final,
  brdiv_s0_m0, brdiv_s0_m1, brdiv_s0_m2,
  brdiv_s1_m0, brdiv_s1_m1, brdiv_s1_m2,
]
episodes:
  train: 1900
  val: 50
  test: 100
