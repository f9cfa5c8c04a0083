import io

import numpy as np
import pytest
from PIL import Image

from abstain.reports.figures.layout import Caption, FigureLayout, figure_style


@pytest.mark.parametrize("highest", [1e2, 1e4, 1e9])
def test_long_tick_labels_leave_the_axis_label_in_the_picture(highest):
    with figure_style():
        layout = FigureLayout("Title", Caption("", []), (1, 1), 3.4, ["line"])
        panel = layout.axes[0, 0]
        handles = panel.plot([0, highest])
        panel.set_ylabel("cost of 1,000 cases, EUR")
        panel.yaxis.set_major_formatter("{x:,.2f}")
        picture = Image.open(io.BytesIO(layout.picture(handles).png))
        assert panel.yaxis.label.get_window_extent().x0 > 0
    assert np.asarray(picture.convert("L"))[:, 0].min() == 255
