"""The dilated triplanar network (Moeskops and Pluim 2017)."""
