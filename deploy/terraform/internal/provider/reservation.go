package provider

import (
	"context"
	"net/http"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/planmodifier"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringdefault"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/stringplanmodifier"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"terraform-provider-fabricmgr/internal/api"
)

type reservationResource struct{ managed }

type reservationModel struct {
	ID       types.String `tfsdk:"id"`
	Tenant   types.String `tfsdk:"tenant"`
	Gpus     types.Set    `tfsdk:"gpus"`
	GpuCount types.Int64  `tfsdk:"gpu_count"`
	Racks    types.Int64  `tfsdk:"racks"`
	Segment  types.Int64  `tfsdk:"segment"`
	StartsAt types.String `tfsdk:"starts_at"`
	EndsAt   types.String `tfsdk:"ends_at"`
	AtEnd    types.String `tfsdk:"at_end"`
	State    types.String `tfsdk:"state"`
	Trays    types.Set    `tfsdk:"trays"`
}

func (m reservationModel) path() string { return api.Path("reservations", m.ID.ValueString()) }

func (*reservationResource) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{
		Description: "Whole trays booked for a period. Destroying it takes nothing from the tenant.",
		Attributes: map[string]schema.Attribute{
			"id":        stableID,
			"tenant":    schema.StringAttribute{Required: true, PlanModifiers: replaces},
			"gpus":      schema.SetAttribute{Optional: true, ElementType: types.StringType, Validators: gpuSpecs},
			"gpu_count": schema.Int64Attribute{Optional: true, Validators: positive},
			"racks":     schema.Int64Attribute{Optional: true, Validators: positive},
			"segment":   schema.Int64Attribute{Optional: true, Validators: inSegments},
			"starts_at": schema.StringAttribute{
				Optional: true, Computed: true, Description: "Such as 2027-03-01T00:00:00Z. Left out, it starts at once.",
				PlanModifiers: []planmodifier.String{stringplanmodifier.UseStateForUnknown()},
			},
			"ends_at": schema.StringAttribute{Required: true},
			"at_end": schema.StringAttribute{
				Optional: true, Computed: true, Default: stringdefault.StaticString("keep"),
				Validators: []validator.String{stringvalidator.OneOf("keep", "release")},
			},
			"state": schema.StringAttribute{Computed: true, Description: "booked, active, ended or failed."},
			"trays": schema.SetAttribute{Computed: true, ElementType: types.StringType, Description: "What is booked now, spares included."},
		},
	}
}

func (*reservationResource) ConfigValidators(context.Context) []resource.ConfigValidator {
	return oneAmount
}

// ModifyPlan replaces a reservation whose amount changes. An imported one has none on record, and takes the first given.
func (*reservationResource) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	var was reservationModel
	if req.State.Raw.IsNull() || req.Plan.Raw.IsNull() || failed(&resp.Diagnostics, req.State.Get(ctx, &was)) {
		return
	}
	if !was.Gpus.IsNull() || !was.GpuCount.IsNull() || !was.Racks.IsNull() {
		resp.RequiresReplace.Append(path.Root("gpus"), path.Root("gpu_count"), path.Root("racks"), path.Root("segment"))
	}
}

func (r *reservationResource) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	var plan reservationModel
	var gpus []string
	if failed(&resp.Diagnostics, req.Plan.Get(ctx, &plan)) || failed(&resp.Diagnostics, plan.Gpus.ElementsAs(ctx, &gpus, false)) {
		return
	}
	body := plan.period()
	body["tenant"] = plan.Tenant.ValueString()
	for name, number := range map[string]types.Int64{"count": plan.GpuCount, "racks": plan.Racks, "segment": plan.Segment} {
		if !number.IsNull() {
			body[name] = number.ValueInt64()
		}
	}
	if gpus != nil {
		body["gpus"] = selectors(gpus, "")
	}
	r.call(ctx, api.Request{Method: http.MethodPost, Path: "/reservations", Body: body}, plan, &resp.State, &resp.Diagnostics)
}

func (m reservationModel) period() map[string]any {
	body := map[string]any{"ends_at": m.EndsAt.ValueString(), "at_end": m.AtEnd.ValueString()}
	if start := m.StartsAt.ValueString(); start != "" {
		body["starts_at"] = start
	}
	return body
}

func (r *reservationResource) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	var state reservationModel
	if !failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		r.call(ctx, api.Request{Method: http.MethodGet, Path: state.path()}, state, &resp.State, &resp.Diagnostics)
	}
}

func (r *reservationResource) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	var plan reservationModel
	if !failed(&resp.Diagnostics, req.Plan.Get(ctx, &plan)) {
		r.call(ctx, api.Request{Method: http.MethodPatch, Path: plan.path(), Body: plan.period()}, plan, &resp.State, &resp.Diagnostics)
	}
}

// call makes a request that answers with the reservation, and records that.
func (r *reservationResource) call(ctx context.Context, request api.Request, model reservationModel, state *tfsdk.State, diags *diag.Diagnostics) {
	var found api.Reservation
	err := r.client.Do(ctx, request, &found)
	// One that has run its course stays in the state, or every apply would try to book the past.
	cancelled := found.EndedAt != nil && found.EndedAt.Before(found.EndsAt)
	if request.Method == http.MethodGet && (cancelled || api.Is(err, "not_found")) {
		state.RemoveResource(ctx)
		return
	}
	if refused(diags, "book or read the reservation", err) {
		return
	}
	for _, warning := range found.Warnings {
		diags.AddWarning("The reservation may be delayed", warning)
	}
	trays := []string{}
	for _, tray := range found.Gpus {
		trays = append(trays, tray.Node)
	}
	model.ID, model.Tenant = types.StringValue(strconv.FormatInt(found.ID, 10)), sameName(model.Tenant, found.Tenant)
	model.StartsAt, model.EndsAt = sameTime(model.StartsAt, found.StartsAt), sameTime(model.EndsAt, found.EndsAt)
	model.AtEnd, model.State = types.StringValue(found.AtEnd), types.StringValue(found.State)
	var more diag.Diagnostics
	if model.Trays, more = types.SetValueFrom(ctx, types.StringType, trays); !failed(diags, more) {
		diags.Append(state.Set(ctx, model)...)
	}
}

func (r *reservationResource) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	var state reservationModel
	if failed(&resp.Diagnostics, req.State.Get(ctx, &state)) {
		return
	}
	err := r.client.Do(ctx, api.Request{Method: http.MethodDelete, Path: state.path()}, nil)
	if !api.Is(err, "not_found") && !api.Is(err, "reservation_over") {
		refused(&resp.Diagnostics, "cancel the reservation", err)
	}
}
