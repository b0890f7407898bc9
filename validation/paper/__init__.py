"""The experiments of Ye, Zhan, Si, Jiang and Zhou (2016), run again."""
