// The search runs in a Web Worker, which browsers refuse to start for a site that is opened from
// disk. There, this class takes the place of Worker, and runs the script in a hidden frame.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      this.scope = new Promise((resolve) => {
        const frame = document.createElement("iframe");
        frame.hidden = true;
        frame.srcdoc = `<script src="${new URL(url, location.href)}"></script>`;
        frame.onload = () => {
          const reply = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
          frame.contentWindow.postMessage = reply;
          resolve(frame.contentWindow);
        };
        document.documentElement.append(frame);
      });
    }

    async postMessage(data) {
      (await this.scope).dispatchEvent(new MessageEvent("message", { data }));
    }
  };
}
