# Table 2 of the DPL paper, as published.
job: ../gta5-to-cityscapes.yaml
table: dpl-2
