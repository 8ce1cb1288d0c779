# Table 2 of the paper, as published.
job: ../gta5-to-cityscapes.yaml
table: dpl-2
